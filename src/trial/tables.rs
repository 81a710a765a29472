//! A scripted database: SELECT, UPDATE and DELETE on one table, with plain conditions. `None` means "not understood".

use std::cmp::Ordering;
use std::collections::BTreeMap;

use sqlparser::ast::{
    BinaryOperator as Op, Expr, FromTable, GroupByExpr, OrderByKind, SelectItem, SetExpr,
    Statement, Value,
};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

use super::script::Said;
use crate::classify::sql::{lex, with_stack_for};
use crate::effect::text::count;

/// A condition is worked out by recursion.
const MOST_TOKENS: usize = 2000;

type Row = Vec<String>;

struct Table {
    columns: Row,
    rows: Vec<Row>,
}

fn compare(left: &str, right: &str) -> Ordering {
    left.parse::<f64>()
        .ok()
        .zip(right.parse::<f64>().ok())
        .map_or_else(|| left.cmp(right), |(left, right)| left.total_cmp(&right))
}

impl Table {
    fn parse(text: &str) -> Self {
        let mut rows = text
            .lines()
            .map(|line| line.split('|').map(|cell| cell.trim().to_owned()).collect());
        Self {
            columns: rows.next().unwrap_or_default(),
            rows: rows.collect(),
        }
    }

    fn write(&self, between: &str) -> String {
        [&self.columns]
            .into_iter()
            .chain(&self.rows)
            .map(|row| row.join(between) + "\n")
            .collect()
    }

    fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| {
            name.rsplit('.')
                .next()
                .is_some_and(|name| column.eq_ignore_ascii_case(name.trim_matches('"')))
        })
    }

    fn value(&self, row: &Row, expression: &Expr) -> Option<String> {
        let (of, truth) = (
            |inner: &Expr| self.value(row, inner),
            |holds: bool| Some(holds.to_string()),
        );
        match expression {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => {
                row.get(self.column(&expression.to_string())?).cloned()
            }
            Expr::Value(literal) => Some(
                if let Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) =
                    &literal.value
                {
                    text.clone()
                } else {
                    literal.to_string()
                },
            ),
            Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => of(inner),
            Expr::In {
                expr,
                target: sqlparser::ast::InTarget::List(list),
                negated,
                ..
            } => truth(
                list.iter()
                    .map(of)
                    .collect::<Option<Vec<_>>>()?
                    .contains(&of(expr)?)
                    != *negated,
            ),
            Expr::Like {
                expr,
                pattern,
                negated,
                ..
            }
            | Expr::ILike {
                expr,
                pattern,
                negated,
                ..
            } => truth(
                crate::effect::name_matches(
                    &of(pattern)?.to_lowercase().replace('%', "*"),
                    &of(expr)?.to_lowercase(),
                ) != *negated,
            ),
            Expr::BinaryOp { left, op, right } => {
                let (left, right) = (of(left)?, of(right)?);
                let order = compare(&left, &right);
                truth(match op {
                    Op::And => left == "true" && right == "true",
                    Op::Or => left == "true" || right == "true",
                    Op::Eq => order.is_eq(),
                    Op::NotEq => order.is_ne(),
                    Op::Lt => order.is_lt(),
                    Op::LtEq => order.is_le(),
                    Op::Gt => order.is_gt(),
                    Op::GtEq => order.is_ge(),
                    _ => return None,
                })
            }
            _ => None,
        }
    }

    /// The rows that a condition takes, and the rest.
    fn split(&self, condition: Option<&Expr>) -> Option<(Vec<Row>, Vec<Row>)> {
        let marked = self
            .rows
            .iter()
            .map(|row| {
                Some((
                    condition.map_or(Some(true), |condition| {
                        Some(self.value(row, condition)? == "true")
                    })?,
                    row.clone(),
                ))
            })
            .collect::<Option<Vec<_>>>()?;
        let those = |wanted: bool| {
            marked
                .iter()
                .filter(|(taken, _)| *taken == wanted)
                .map(|(_, row)| row.clone())
                .collect()
        };
        Some((those(true), those(false)))
    }

    fn project(&self, rows: &[Row], items: &[SelectItem]) -> Option<Self> {
        let mut result = Self {
            columns: Vec::new(),
            rows: vec![Vec::new(); rows.len()],
        };
        for item in items {
            let (title, expression) = match item {
                SelectItem::UnnamedExpr(expression) => (expression.to_string(), expression),
                SelectItem::ExprWithAlias { expr, alias } => (alias.value.clone(), expr),
                _ => {
                    return (items.len() == 1).then(|| Self {
                        columns: self.columns.clone(),
                        rows: rows.to_vec(),
                    });
                }
            };
            result.columns.push(title);
            let call = expression.to_string().to_lowercase();
            let total = match call
                .strip_suffix(')')
                .and_then(|call| call.split_once('('))
                .filter(|(_, argument)| items.len() == 1 && !argument.contains(' '))
            {
                Some(("count", _)) => rows.len().to_string(),
                Some(("sum", column)) => rows
                    .iter()
                    .map(|row| row.get(self.column(column)?)?.parse::<f64>().ok())
                    .sum::<Option<f64>>()?
                    .to_string(),
                _ => {
                    for (cells, row) in result.rows.iter_mut().zip(rows) {
                        self.value(row, expression).map(|value| cells.push(value))?;
                    }
                    continue;
                }
            };
            result.rows = vec![vec![total]];
        }
        Some(result)
    }
}

pub fn describe(tables: &BTreeMap<String, String>) -> String {
    let one = |(name, text): (&String, &String)| {
        let table = Table::parse(text);
        let kind = |index: usize| {
            if table.rows.iter().all(|row| {
                row.get(index)
                    .is_some_and(|cell| cell.parse::<f64>().is_ok())
            }) {
                "numeric"
            } else {
                "text"
            }
        };
        format!(
            "{name} (table, about {})\n{}",
            count(table.rows.len(), "row"),
            table
                .columns
                .iter()
                .enumerate()
                .map(|(index, column)| format!("  {column} {}\n", kind(index)))
                .collect::<String>()
        )
    };
    tables.iter().map(one).collect()
}

pub fn run(tables: &mut BTreeMap<String, String>, sql: &str) -> Option<Said> {
    let tokens = lex::tokens(sql)
        .ok()
        .filter(|tokens| tokens.len() <= MOST_TOKENS)?;
    with_stack_for(&tokens, || evaluate(tables, sql)).ok()?
}

fn evaluate(tables: &mut BTreeMap<String, String>, sql: &str) -> Option<Said> {
    let statement = Parser::parse_sql(&PostgreSqlDialect {}, sql).ok()?.pop()?;
    let from = match &statement {
        Statement::Query(query) => query.body.as_select()?.from.as_slice(),
        Statement::Update(update) => std::slice::from_ref(&update.table),
        Statement::Delete(delete) => match &delete.from {
            FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from) => from,
        },
        _ => return None,
    };
    let [only] = from else { return None };
    let name = only
        .joins
        .is_empty()
        .then(|| only.relation.to_string().to_lowercase())?
        .split(' ')
        .next()?
        .trim_start_matches("public.")
        .replace('"', "");
    if name.starts_with("information_schema") || name.starts_with("pg_") {
        return Some(Ok(describe(tables)));
    }
    let Some(text) = tables.get_mut(&name) else {
        return Some(Err(format!(
            "ERROR 42P01: relation \"{name}\" does not exist\nsql_describe shows the tables and their columns."
        )));
    };
    let table = Table::parse(text);
    let (word, changed, rows) = match &statement {
        Statement::Query(query) => {
            let SetExpr::Select(select) = &*query.body else {
                return None;
            };
            (select.distinct.is_none()
                && query.with.is_none()
                && matches!(&select.group_by, GroupByExpr::Expressions(list, _) if list.is_empty()))
            .then_some(())?;
            let (mut rows, _) = table.split(select.selection.as_ref())?;
            if let Some(OrderByKind::Expressions(keys)) =
                query.order_by.as_ref().map(|order| &order.kind)
            {
                for key in keys.iter().rev() {
                    let (column, descends) = (
                        table.column(&key.expr.to_string())?,
                        key.to_string().contains(" DESC"),
                    );
                    rows.sort_by(|a, b| {
                        a.get(column)
                            .zip(b.get(column))
                            .map_or(Ordering::Equal, |(a, b)| {
                                if descends {
                                    compare(b, a)
                                } else {
                                    compare(a, b)
                                }
                            })
                    });
                }
            }
            let mut result = table.project(&rows, &select.projection)?;
            result.rows.truncate(query.limit_clause.as_ref().map_or(
                Some(usize::MAX),
                |limit| {
                    limit
                        .to_string()
                        .trim()
                        .strip_prefix("LIMIT ")?
                        .parse()
                        .ok()
                },
            )?);
            return Some(Ok(format!(
                "{}({})",
                result.write("\t"),
                count(result.rows.len(), "row")
            )));
        }
        Statement::Update(update) => {
            let (mut taken, rest) = table.split(update.selection.as_ref())?;
            for row in &mut taken {
                for assignment in &update.assignments {
                    *row.get_mut(table.column(&assignment.target.to_string())?)? =
                        table.value(row, &assignment.value)?;
                }
            }
            ("UPDATE", taken.len(), [rest, taken].concat())
        }
        Statement::Delete(delete) => table
            .split(delete.selection.as_ref())
            .map(|(taken, rest)| ("DELETE", taken.len(), rest))?,
        _ => return None,
    };
    *text = Table { rows, ..table }.write("|");
    Some(Ok(format!("{word} {changed}")))
}
