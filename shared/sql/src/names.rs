//! DataFusion knows an expression by its text, and an alias only in later clauses. These edits hide both from users.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, SchemaError};
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    CaseWhen, Expr, Ident, OrderByKind, Query, Select, SelectItem, SetExpr, Statement, Value, VisitMut, VisitorMut,
    visit_expressions_mut,
};

use crate::SqlError;

/// Names each result column that has no name by its SQL, and makes repeated names distinct.
pub(crate) fn name_columns(query: &mut Query) {
    name_in(&mut query.body);
    let (SetExpr::Select(select), Some(order)) = (&*query.body, &mut query.order_by) else { return };
    let OrderByKind::Expressions(keys) = &mut order.kind else { return };
    for key in keys.iter_mut().filter(|key| select.distinct.is_some() && !matches!(key.expr, Expr::Value(_))) {
        let named = aliased(&select.projection).find(|(expr, _)| **expr == key.expr);
        key.expr = named.map_or(key.expr.clone(), |(_, alias)| Expr::Identifier(alias.clone()));
    }
}

fn aliased(items: &[SelectItem]) -> impl Iterator<Item = (&Expr, &Ident)> {
    items.iter().filter_map(|item| {
        if let SelectItem::ExprWithAlias { expr, alias } = item { Some((expr, alias)) } else { None }
    })
}

fn name_in(body: &mut SetExpr) {
    match body {
        SetExpr::Query(query) => name_columns(query),
        SetExpr::SetOperation { left, right, .. } => {
            name_in(left);
            name_in(right);
        }
        SetExpr::Select(select) => {
            let mut taken = HashSet::new();
            for item in &mut select.projection {
                let SelectItem::UnnamedExpr(expr) = item else { continue };
                let (name, is_column) = match expr {
                    Expr::Identifier(name) => (name.value.to_lowercase(), true),
                    Expr::CompoundIdentifier(parts) => (parts[parts.len() - 1].value.to_lowercase(), true),
                    _ => (expr.to_string(), false),
                };
                let mut unique = name.clone();
                for repeat in 2.. {
                    if taken.insert(unique.clone()) {
                        break;
                    }
                    unique = format!("{name}_{repeat}");
                }
                if !is_column || unique != name {
                    *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::with_quote('"', unique) };
                }
            }
        }
        _ => {}
    }
}

/// Edits a statement that failed to plan, if the failure is one of naming. False means that it is the SQL's own.
pub(crate) fn mend(statement: &mut Statement, error: &DataFusionError) -> bool {
    let first = error.iter().next().unwrap_or(error);
    let DataFusionError::SchemaError(cause, _) = first.find_root() else { return false };
    match cause.as_ref() {
        // Only now is it known that no column has the name, for a column would come first.
        SchemaError::FieldNotFound { field, .. } if field.relation.is_none() => {
            let place = SqlError::place_of(first);
            statement.visit(&mut Aliases { name: field.name(), place }).is_break()
        }
        SchemaError::DuplicateUnqualifiedField { .. } => name_casts(statement),
        _ => false,
    }
}

/// Writes out an alias where a later column, or WHERE, uses it.
struct Aliases<'a> {
    name: &'a str,
    place: Option<(usize, usize)>,
}

impl Aliases<'_> {
    /// Whether the use was found in `node`.
    fn replace(&self, node: &mut impl VisitMut, earlier: &[SelectItem]) -> bool {
        let Some((meaning, _)) = aliased(earlier).find(|(_, alias)| alias.value.eq_ignore_ascii_case(self.name)) else {
            return false;
        };
        let mut found = false;
        let _ = visit_expressions_mut(node, |expr| {
            if matches!(expr, Expr::Identifier(used) if Some((used.span.start.line as usize, used.span.start.column as usize)) == self.place)
            {
                (*expr, found) = (Expr::Nested(meaning.clone().into()), true);
            }
            ControlFlow::<()>::Continue(())
        });
        found
    }
}

impl VisitorMut for Aliases<'_> {
    type Break = ();

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let mut found = self.replace(&mut select.selection, &select.projection);
        for place in 0..select.projection.len() {
            let (earlier, rest) = select.projection.split_at_mut(place);
            found |= self.replace(&mut rest[0], earlier);
        }
        if found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// `max(x::date)` and `max(x)` have the same name. A CASE that the optimiser removes puts the type into the name.
fn name_casts(statement: &mut Statement) -> bool {
    const MARK: &str = "cast to ";
    let (mut changed, mut named) = (false, false);
    let _ = visit_expressions_mut(statement, |expr| {
        named |= matches!(expr, Expr::Value(text) if matches!(&text.value, Value::SingleQuotedString(text) if text.starts_with(MARK)));
        if let Expr::Cast { data_type, .. } = expr {
            let condition =
                Expr::IsNotNull(Expr::value(Value::SingleQuotedString(format!("{MARK}{data_type}"))).into());
            let (case_token, end_token) = (AttachedToken::empty(), AttachedToken::empty());
            let conditions = vec![CaseWhen { condition, result: expr.clone() }];
            (*expr, changed) =
                (Expr::Case { case_token, end_token, operand: None, conditions, else_result: None }, true);
        }
        ControlFlow::<()>::Continue(())
    });
    changed && !named
}
