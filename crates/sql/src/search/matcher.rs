//! Runs a search in two steps. A quick test, which may give false positives but never false negatives, sets most rows
//! aside: a whole page at once, and a dictionary's entry once for all its rows. The plain comparison decides the rest.

use std::fmt::Write;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    Array, AsArray, BooleanArray, BooleanBufferBuilder, ByteView, MAX_INLINE_VIEW_LEN, StringViewArray, UInt32Array,
};
use arrow::compute::kernels::comparison::{ilike, like};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use regex_automata::meta::Regex;
use runlog_core::search::Term;

use super::condition::{Comparison, Search};

/// The quick test looks for no more of a fragment than this many characters.
const MAX_QUICK_CHARACTERS: usize = 32;
/// Each matcher holds a compiled expression that no memory pool counts, so further searches in a query stay plain.
const MAX_MATCHERS: usize = 64;
/// The outcomes of `2 ^ RECENT_BITS` values are remembered within a batch.
const RECENT_BITS: u32 = 8;

/// Replaces the searches in an optimized plan's filters. The copies that scans were given stay as they are.
pub(crate) fn with_matchers(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut made = 0;
    let mut replace = |condition: Expr| {
        let Some(call) = Search::of(&condition).filter(|_| made < MAX_MATCHERS).and_then(as_call) else {
            return Ok(Transformed::no(condition));
        };
        made += 1;
        Ok(Transformed::yes(call))
    };
    let plan = plan.transform_up_with_subqueries(|step| match step {
        LogicalPlan::Filter(_) => step.map_expressions(|condition| condition.transform_up(&mut replace)),
        other => Ok(Transformed::no(other)),
    });
    Ok(plan?.data)
}

fn as_call(search: Search<'_>) -> Option<Expr> {
    // DataFusion compares a fixed beginning quickly, and skips row groups by it.
    if search.comparison == Comparison::Like && !search.constant.starts_with('%') {
        return None;
    }
    let matcher = Matcher {
        comparison: search.comparison,
        constant: search.constant.to_owned(),
        quick: quick_test(&search)?,
        signature: Signature::variadic_any(Volatility::Immutable),
    };
    // The constant is an argument too, so that EXPLAIN shows it.
    let call = ScalarUDF::from(matcher).call([&[lit(search.constant)], search.texts].concat());
    Some(if search.is_negated { !call } else { call })
}

/// An expression that is found in every text that matches. `None` if the search needs no particular text.
fn quick_test(search: &Search<'_>) -> Option<Regex> {
    let longest = search.fragments().into_iter().next().filter(|text| !text.is_empty())?;
    let characters = || longest.chars().take(MAX_QUICK_CHARACTERS);
    let ignores_case = search.comparison != Comparison::Like;
    let mut pattern = String::from(if ignores_case { "(?i:" } else { "(?:" });
    for character in characters() {
        // The standard library may know capitals that the regular expressions do not.
        let capitals = character.to_uppercase().filter(|_| ignores_case && character.to_uppercase().len() == 1);
        pattern.push('[');
        for same in capitals.chain([character]) {
            write!(pattern, r"\x{{{:x}}}", u32::from(same)).ok()?;
        }
        pattern.push(']');
    }
    pattern.push(')');
    if search.comparison == Comparison::Mentions {
        let has_short_escape = characters().any(|character| matches!(character, '"' | '\\' | '/' | '\0'..' '));
        pattern.push_str(if has_short_escape { r"|\\" } else { r"|\\u" });
        // This is the only letter whose lower case is two characters.
        if characters().any(|character| 'İ'.to_lowercase().any(|part| part == character)) {
            pattern.push_str("|İ");
        }
    }
    Regex::new(&pattern).ok()
}

#[derive(Debug)]
struct Matcher {
    comparison: Comparison,
    constant: String,
    quick: Regex,
    signature: Signature,
}

impl Matcher {
    /// Sets the bit of each row whose text matches.
    fn mark(&self, texts: &StringViewArray, matches: &mut BooleanBufferBuilder) -> Result<()> {
        let is_clear = self.clear_buffers(texts);
        // Rows with the same entry of a dictionary have the same view. View 0 is the empty text, which never passes.
        let mut recent = [(0u128, None); 1 << RECENT_BITS];
        let (mut candidates, mut rows) = (Vec::new(), Vec::new());
        let visit = |row: usize| {
            let view = texts.views()[row];
            let ByteView { length, buffer_index, .. } = view.into();
            if length > MAX_INLINE_VIEW_LEN && is_clear[buffer_index as usize] {
                return;
            }
            let hash = (view as u64 ^ (view >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let (known, candidate) = &mut recent[(hash >> (64 - RECENT_BITS)) as usize];
            if *known != view {
                *known = view;
                *candidate = self.quick.is_match(texts.value(row)).then_some(candidates.len());
                candidates.extend(candidate.map(|_| row as u32));
            }
            rows.extend(candidate.map(|candidate| (row, candidate)));
        };
        match texts.nulls() {
            Some(nulls) => nulls.valid_indices().for_each(visit),
            None => (0..texts.len()).for_each(visit),
        }
        if !candidates.is_empty() {
            let outcomes = self.compare(take(texts, &UInt32Array::from(candidates), None)?.as_string_view())?;
            let matching = rows.into_iter().filter(|(_, candidate)| outcomes.value(*candidate));
            matching.for_each(|(row, _)| matches.set_bit(row, true));
        }
        Ok(())
    }

    /// For each of the array's buffers, whether the quick test finds nothing in all of it.
    fn clear_buffers(&self, texts: &StringViewArray) -> Vec<bool> {
        let buffers = texts.data_buffers();
        // A few rows can point into large buffers, after a filter or when batches are small.
        let is_mostly_used =
            buffers.iter().map(|buffer| buffer.len()).sum::<usize>() <= 4 * texts.total_buffer_bytes_used();
        buffers.iter().map(|buffer| is_mostly_used && !self.quick.is_match(buffer.as_slice())).collect()
    }

    fn compare(&self, texts: &StringViewArray) -> Result<BooleanArray> {
        Ok(match self.comparison {
            Comparison::Like => like(texts, &StringViewArray::new_scalar(&self.constant))?,
            Comparison::ILike => ilike(texts, &StringViewArray::new_scalar(&self.constant))?,
            Comparison::Mentions => {
                let mut term = Term::new(&self.constant);
                BooleanArray::from_unary(texts, |text| term.is_in(text))
            }
        })
    }
}

impl ScalarUDFImpl for Matcher {
    fn name(&self) -> &str {
        match self.comparison {
            Comparison::Like => "search_like",
            Comparison::ILike => "search_ilike",
            Comparison::Mentions => "search_mentions",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (mut matches, mut nulls) = (BooleanBufferBuilder::new(call.number_rows), None);
        matches.append_n(call.number_rows, false);
        for texts in &call.args[1..] {
            let texts = cast(&texts.to_array(call.number_rows)?, &DataType::Utf8View)?;
            self.mark(texts.as_string_view(), &mut matches)?;
            // `mentions` of NULL is false, and `LIKE` has one text.
            nulls = texts.nulls().filter(|_| self.comparison != Comparison::Mentions).cloned();
        }
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(matches.finish(), nulls))))
    }
}

impl PartialEq for Matcher {
    fn eq(&self, other: &Self) -> bool {
        (self.comparison, &self.constant) == (other.comparison, &other.constant)
    }
}

impl Eq for Matcher {}

impl Hash for Matcher {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.comparison, &self.constant).hash(state);
    }
}
