//! Parsing SQL: the generic dialect, with the operator precedence that pasted queries expect.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{Expr, Statement};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use runlog_core::error::ErrorKind;

use crate::error::{Result, SqlError};

/// Bounds the depth of syntax trees, which are walked by recursion. Constants and commas do not count.
const MAX_TOKENS: usize = 10_000;

#[derive(Debug)]
struct Warehouse;

macro_rules! as_generic {
    ($($method:ident)*) => {
        $(fn $method(&self) -> bool {
            GenericDialect.$method()
        })*
    };
}

impl Dialect for Warehouse {
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match (&parser.peek_token_ref().token, &parser.peek_nth_token_ref(1).token) {
            // As in PostgreSQL: looser than + and -, tighter than comparisons.
            (
                Token::Arrow
                | Token::LongArrow
                | Token::HashArrow
                | Token::HashLongArrow
                | Token::StringConcat
                | Token::AtArrow
                | Token::ArrowAt
                | Token::Question,
                _,
            ) => Some(Ok(self.prec_value(Precedence::PlusMinus) - 1)),
            (
                Token::Tilde | Token::TildeAsterisk | Token::ExclamationMarkTilde | Token::ExclamationMarkTildeAsterisk,
                _,
            ) => Some(Ok(self.prec_value(Precedence::PlusMinus) - 1)),
            // `^` is exponentiation.
            (Token::Caret, _) => Some(Ok(self.prec_value(Precedence::MulDivModOp) + 1)),
            // Snowflake's path, x:key.
            (Token::Colon, Token::Word(_)) => Some(Ok(self.prec_value(Precedence::DoubleColon))),
            _ => None,
        }
    }

    /// sqlparser 0.62 parses the start of `((SELECT ...) UNION ...)` as a value, and stops at `UNION`.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        starts_set_operation(parser).then(|| parser.parse_query().map(Expr::Subquery))
    }

    /// sqlparser 0.62 would parse all of `b AND c` as the right side of `a IS DISTINCT FROM b AND c`.
    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        let make = if parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        Some(
            parser
                .parse_subexpr(precedence)
                .map(|right| make(Box::new(crate::with_large_stack(|| left.clone())), Box::new(right))),
        )
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_delimited_identifier_start(character)
    }

    fn is_identifier_start(&self, character: char) -> bool {
        !"#@".contains(character) && GenericDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        !"#@".contains(character) && GenericDialect.is_identifier_part(character)
    }

    as_generic! {
        allow_extract_custom allow_extract_single_quotes support_map_literal_syntax
        supports_array_typedef_with_brackets supports_bitwise_shift_operators supports_dictionary_syntax
        supports_empty_projections supports_explain_with_utility_options supports_filter_during_aggregation
        supports_from_first_select supports_group_by_expr supports_left_associative_joins_without_parens
        supports_nested_comments supports_parens_around_table_factor supports_pipe_operator
        supports_projection_trailing_commas supports_select_wildcard_except supports_select_wildcard_exclude
        supports_select_wildcard_replace supports_set_names supports_start_transaction_modifier
        supports_string_escape_constant supports_struct_literal supports_unicode_string_literal
        supports_values_as_table_factor supports_window_clause_named_window_reference
        supports_window_function_null_treatment_arg
    }
}

/// Whether the parser is between the two opening parentheses of `((...) UNION`, `INTERSECT` or `EXCEPT`.
fn starts_set_operation(parser: &Parser) -> bool {
    let token = |at| Some(&parser.token_at(at).token).filter(|token| !matches!(token, Token::Whitespace(_)));
    let mut ahead = (parser.index()..).filter_map(token).take_while(|token| **token != Token::EOF);
    if ahead.next() != Some(&Token::LParen) || (0..parser.index()).rev().find_map(token) != Some(&Token::LParen) {
        return false;
    }
    let mut depth = 1;
    let mut after = ahead.skip_while(|token| {
        depth += i32::from(**token == Token::LParen) - i32::from(**token == Token::RParen);
        depth > 0
    });
    matches!(after.nth(1), Some(Token::Word(word)) if matches!(word.keyword, Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT))
}

fn tokens(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let tokens = Tokenizer::new(&Warehouse, sql.trim_start_matches('\u{feff}')).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| syntax(error.into()))?;
    // Parameters are written `$1`, so `?` is always PostgreSQL's test for a JSON key.
    for token in tokens.iter_mut().filter(|token| matches!(&token.token, Token::Placeholder(name) if name == "?")) {
        token.token = Token::Question;
    }
    let is_structure = |token: &Token| {
        !matches!(token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if tokens.iter().filter(|token| is_structure(&token.token)).count() > MAX_TOKENS {
        return Err(SqlError::new(
            ErrorKind::TooLarge,
            format!("the query has more than {MAX_TOKENS} names and operators"),
        ));
    }
    Ok(tokens)
}

fn parser(sql: &str) -> Result<Parser<'static>> {
    Ok(Parser::new(&Warehouse).with_tokens_with_locations(tokens(sql)?))
}

/// One statement, not yet parsed.
pub struct Unparsed {
    tokens: Vec<TokenWithSpan>,
}

impl Unparsed {
    pub fn split(sql: &str) -> Result<Vec<Self>> {
        let tokens = tokens(sql)?;
        let parts = tokens.split(|token| token.token == Token::SemiColon).map(|part| Self { tokens: part.to_vec() });
        Ok(parts.filter(|part| part.words().next().is_some()).collect())
    }

    /// The statement's tokens as text: quoted ones unchanged, and the others in lower case.
    pub fn words(&self) -> impl Iterator<Item = String> {
        self.tokens.iter().filter_map(|token| match &token.token {
            Token::Whitespace(_) | Token::EOF => None,
            Token::Word(word) if word.quote_style.is_some() => Some(word.value.clone()),
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => Some(text.clone()),
            other => Some(other.to_string().to_lowercase()),
        })
    }

    pub fn parse(self) -> Result<Statement> {
        let mut parser = Parser::new(&Warehouse).with_tokens_with_locations(self.tokens);
        let statement = parser.parse_statement().map_err(syntax)?;
        parser.expect_token(&Token::EOF).map(|_| statement).map_err(syntax)
    }
}

fn syntax(error: ParserError) -> SqlError {
    SqlError::query(error.to_string().replace("sql parser error", "SQL syntax")).with_state("42601")
}

pub fn parse(sql: &str) -> Result<Vec<Statement>> {
    parser(sql)?.parse_statements().map_err(syntax)
}

pub fn parse_one(sql: &str) -> Result<Statement> {
    match <[Statement; 1]>::try_from(parse(sql)?) {
        Ok([statement]) => Ok(statement),
        Err(statements) => Err(SqlError::query(format!("expected one SQL statement, and found {}", statements.len()))),
    }
}

pub(crate) fn parse_expression(sql: &str) -> Result<Expr> {
    let mut parser = parser(sql)?;
    parser.parse_expr().and_then(|expr| parser.expect_token(&Token::EOF).map(|_| expr)).map_err(syntax)
}

/// Whether the text ends with a semicolon that is not inside a string or a comment.
pub fn is_terminated(sql: &str) -> bool {
    let tokens = Tokenizer::new(&Warehouse, sql).tokenize().unwrap_or_default();
    tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_))) == Some(&Token::SemiColon)
}

/// Quotes text as a SQL string literal.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
