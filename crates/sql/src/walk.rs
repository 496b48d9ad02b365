//! Walks a syntax tree. The parser's own walk compiles to half a megabyte of code for each visitor type, so all our
//! visitors go through one type.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, Select, Statement, TableFactor, ValueWithSpan, Visit, VisitMut, Visitor, VisitorMut,
};

pub fn visit<B>(node: &impl Visit, visitor: &mut dyn Visitor<Break = B>) -> ControlFlow<B> {
    node.visit(&mut Forward(visitor))
}

pub fn visit_mut<B>(node: &mut impl VisitMut, visitor: &mut dyn VisitorMut<Break = B>) -> ControlFlow<B> {
    node.visit(&mut Forward(visitor))
}

/// Visits each expression, before those within it.
pub fn expressions<B>(node: &impl Visit, each: impl FnMut(&Expr) -> ControlFlow<B>) -> ControlFlow<B> {
    visit(node, &mut Expressions(each))
}

/// Visits each expression, after those within it.
pub fn expressions_mut<B>(node: &mut impl VisitMut, each: impl FnMut(&mut Expr) -> ControlFlow<B>) -> ControlFlow<B> {
    visit_mut(node, &mut Expressions(each))
}

struct Expressions<F>(F);

impl<B, F: FnMut(&Expr) -> ControlFlow<B>> Visitor for Expressions<F> {
    type Break = B;

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<B> {
        self.0(expr)
    }
}

impl<B, F: FnMut(&mut Expr) -> ControlFlow<B>> VisitorMut for Expressions<F> {
    type Break = B;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<B> {
        self.0(expr)
    }
}

struct Forward<'a, V: ?Sized>(&'a mut V);

macro_rules! forward {
    ($($part:ty: $($hook:ident),*;)*) => {
        // A hook that the parser adds must be added here, or no visitor would get it.
        #[deny(clippy::missing_trait_methods)]
        impl<V: Visitor + ?Sized> Visitor for Forward<'_, V> {
            type Break = V::Break;
            $($(fn $hook(&mut self, part: &$part) -> ControlFlow<V::Break> { self.0.$hook(part) })*)*
        }

        #[deny(clippy::missing_trait_methods)]
        impl<V: VisitorMut + ?Sized> VisitorMut for Forward<'_, V> {
            type Break = V::Break;
            $($(fn $hook(&mut self, part: &mut $part) -> ControlFlow<V::Break> { self.0.$hook(part) })*)*
        }
    };
}

forward! {
    Statement: pre_visit_statement, post_visit_statement;
    Query: pre_visit_query, post_visit_query;
    Select: pre_visit_select, post_visit_select;
    TableFactor: pre_visit_table_factor, post_visit_table_factor;
    ObjectName: pre_visit_relation, post_visit_relation;
    Expr: pre_visit_expr, post_visit_expr;
    ValueWithSpan: pre_visit_value, post_visit_value;
}
