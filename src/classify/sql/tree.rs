//! Queries and row changes, judged on sqlparser's tree.

use std::ops::ControlFlow;

use sqlparser::ast::{
    self, BinaryOperator, Expr, FromTable, ObjectName, OnConflictAction, OnInsert, Query, Select,
    TableFactor, TableObject, Visit, Visitor,
};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

use super::lex::{Kind, Token, quote_name};
use super::names::Name;
use super::statement::{Change, Statement};
use crate::effect::{Class, Verb};

/// A chain of operators makes a tree as deep as it is long, and dropping that takes stack.
const LONGEST_CHAIN: usize = 2000;
const PARSER_LEVELS: usize = 120;
/// The stack that one level of the parser may take, and that dropping the tree may take for each token.
const LEVEL_BYTES: usize = if cfg!(debug_assertions) {
    256_000
} else {
    32_000
};
const TOKEN_BYTES: usize = 256;

/// The statement with nothing in it on which tokenizers could differ, and with forms that sqlparser lacks replaced by
/// ones that touch the same things.
fn rebuilt(tokens: &[Token]) -> String {
    let (mut text, mut skip) = (String::new(), 0);
    for (index, token) in tokens.iter().enumerate() {
        let (previous, next) = (
            index.checked_sub(1).and_then(|at| tokens.get(at)),
            tokens.get(index + 1),
        );
        let (after, before) = (
            |words: &str| previous.is_some_and(|token| token.is_any(words)),
            |words: &str| next.is_some_and(|token| token.is_any(words)),
        );
        if skip > 0 {
            skip -= 1;
            continue;
        }
        let word: std::borrow::Cow<'_, str> = match token.kind {
            Kind::Text => "'1'".into(),
            Kind::Number => "1".into(),
            Kind::Quoted => quote_name(&token.value).into(),
            Kind::Word
                if !token
                    .value
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') =>
            {
                quote_name(&token.value).into()
            }
            // Here a keyword is only a name.
            Kind::Word if after(".") => quote_name(&token.value).into(),
            Kind::Word
                if token.is("table")
                    && (previous.is_none() || after("( ) union intersect except all")) =>
            {
                "select * from".into()
            }
            Kind::Word
                if token.is_any("symmetric asymmetric")
                    || (token.is("variadic") && after("( ,"))
                    || (token.is("only") && after("from join , update")) =>
            {
                continue;
            }
            Kind::Word if token.is("rows") && before("from") && after("from join , lateral") => {
                skip = 1;
                "unnest".into()
            }
            Kind::Word
                if token.is("using") && next.is_some_and(|next| next.kind == Kind::Operator) =>
            {
                skip = 1;
                "asc".into()
            }
            Kind::Word if token.is("exclude") && after("row preceding following") => {
                skip = if before("current no") { 2 } else { 1 };
                continue;
            }
            Kind::Punctuation if token.is(".") && after(")") && before("*") => {
                skip = 1;
                continue;
            }
            // `SET tags[1] = …` sets that column.
            Kind::Punctuation
                if token.is("[") && token.depth == 0 && sets_element(tokens, index) =>
            {
                skip = 2;
                continue;
            }
            Kind::Word if token.is("overlaps") && after(")") => "=".into(),
            Kind::Word if token.is("isnull") && !before("(") => "is null".into(),
            // The functions behind operators are looked up in the catalog, so any one stands for another.
            Kind::Operator
                if !["=", "<", ">", "<=", ">=", "<>", "!=", "*", "-", "+", "=>"]
                    .contains(&token.value.as_str())
                    && !after(".") =>
            {
                let is_prefix = previous.is_none_or(|token| {
                    token.kind == Kind::Operator
                        || token.is_any("select ( , where and or then else when")
                });
                if is_prefix {
                    "-"
                } else if before("any all some") {
                    "<"
                } else {
                    "||"
                }
                .into()
            }
            _ => token.value.as_str().into(),
        };
        text.push_str(&word);
        text.push(' ');
    }
    text
}

/// Whether the bracket at `index` holds one literal, and only such brackets stand between it and a `=`.
fn sets_element(tokens: &[Token], index: usize) -> bool {
    let is_subscript = |three: &&[Token]| matches!(three, [open, value, close] if open.is("[") && matches!(value.kind, Kind::Text | Kind::Number) && close.is("]"));
    let count = super::lex::skip(tokens, index)
        .chunks(3)
        .take(8)
        .take_while(is_subscript)
        .count();
    count > 0 && super::lex::is_at(tokens, index + 3 * count, "=")
}

/// Fills in what the statement reads, calls and changes. The error says why it is not understood.
pub(super) fn judge(tokens: &[Token], statement: &mut Statement) -> Result<(), String> {
    let mut chain = 0;
    for token in tokens {
        chain = if token.is(",") && token.depth <= 1 && chain < 20 {
            0
        } else {
            chain
                + usize::from(
                    token.kind == Kind::Operator
                        || token.is_any(
                            "and or union intersect except :: join [ is in like between at collate isnull notnull",
                        ),
                )
        };
        if chain > LONGEST_CHAIN {
            return Err("it chains more than 2,000 operators".into());
        }
    }
    with_stack_for(tokens, || judge_text(&rebuilt(tokens), statement))?
}

/// Runs work that parses `tokens` and drops their tree, with enough stack for any order of them.
pub fn with_stack_for<T>(tokens: &[Token], work: impl FnOnce() -> T) -> Result<T, String> {
    // A join without its ON takes the next one in, and the parser does not count those levels.
    let joins = tokens.iter().filter(|token| token.is("join")).count();
    if joins > LONGEST_CHAIN {
        return Err("it has more than 2,000 joins".into());
    }
    let stack = (PARSER_LEVELS + joins) * LEVEL_BYTES + tokens.len() * TOKEN_BYTES;
    Ok(stacker::maybe_grow(stack, stack, work))
}

fn judge_text(text: &str, statement: &mut Statement) -> Result<(), String> {
    let mut parser = Parser::new(&PostgreSqlDialect {})
        .with_recursion_limit(PARSER_LEVELS)
        .try_with_sql(text)
        .map_err(|error| error.to_string())?;
    let tree = parser.parse_statement().map_err(|error| {
        format!(
            "it does not parse: {}",
            error
                .to_string()
                .trim_start_matches("sql parser error: ")
                .split(" at Line")
                .next()
                .unwrap_or_default()
        )
    })?;
    // The parser stops quietly at a word that it cannot use.
    if parser.peek_token().token != sqlparser::tokenizer::Token::EOF {
        return Err(format!(
            "it does not parse from `{}` on",
            parser.peek_token().token
        ));
    }
    tree.visit(&mut Judge {
        statement,
        scopes: Vec::new(),
    })
    .break_value()
    .map_or(Ok(()), Err)
}

struct Judge<'a> {
    statement: &'a mut Statement,
    scopes: Vec<Scope>,
}

/// A query's WITH list. Unless it is recursive, each entry sees only those before it.
struct Scope {
    query: *const Query,
    entries: Vec<(String, *const Query)>,
    visible: usize,
}

fn name(object: &ObjectName) -> Option<Name> {
    Name::from_parts(
        object
            .0
            .iter()
            .map(|part| part.as_ident().map(|ident| ident.value.clone()))
            .collect::<Option<_>>()?,
    )
}

/// Whether a condition is written so that it leaves no row out.
fn takes_all(condition: &Expr) -> bool {
    match condition {
        Expr::Nested(inner) => takes_all(inner),
        Expr::BinaryOp {
            left,
            op: BinaryOperator::Or,
            right,
        } => takes_all(right) || takes_all(left),
        Expr::BinaryOp {
            left,
            op: BinaryOperator::And,
            right,
        } => takes_all(right) && takes_all(left),
        Expr::BinaryOp {
            left,
            op: BinaryOperator::Eq | BinaryOperator::GtEq | BinaryOperator::LtEq,
            right,
        } if left == right => true,
        _ => ast::visit_expressions(condition, |inner| {
            if matches!(inner, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })
        .is_continue(),
    }
}

impl Judge<'_> {
    fn change(
        &mut self,
        table: Option<Name>,
        verb: Verb,
        class: Class,
        note: Option<&str>,
        returns: bool,
    ) -> ControlFlow<String> {
        let Some(table) = table else {
            return ControlFlow::Break("its table is not understood".into());
        };
        self.statement.reads.extend(returns.then(|| table.clone()));
        self.statement.changes.push(Change {
            verb,
            class,
            table: Some(table),
            note: note.map(Into::into),
        });
        ControlFlow::Continue(())
    }
}

fn table_of(factor: &TableFactor) -> Option<Name> {
    if let TableFactor::Table {
        name: table,
        args: None,
        ..
    } = factor
    {
        name(table)
    } else {
        None
    }
}

impl Visitor for Judge<'_> {
    type Break = String;

    fn pre_visit_statement(&mut self, statement: &ast::Statement) -> ControlFlow<String> {
        match statement {
            ast::Statement::Query(_) => ControlFlow::Continue(()),
            ast::Statement::Insert(insert) => {
                let table = if let TableObject::TableName(table) = &insert.table {
                    name(table)
                } else {
                    None
                };
                if matches!(&insert.on, Some(OnInsert::OnConflict(conflict)) if matches!(conflict.action, OnConflictAction::DoUpdate(_)))
                {
                    self.change(table.clone(), Verb::Change, Class::Modifying, None, false)?;
                }
                self.change(
                    table,
                    Verb::Create,
                    Class::Modifying,
                    None,
                    insert.returning.is_some(),
                )
            }
            ast::Statement::Update(update) => {
                let every_row = update.selection.as_ref().is_none_or(takes_all);
                self.change(
                    table_of(&update.table.relation),
                    Verb::Change,
                    if every_row {
                        Class::WorldAffecting
                    } else {
                        Class::Modifying
                    },
                    every_row.then_some("every row"),
                    update.returning.is_some(),
                )
            }
            ast::Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(tables) | FromTable::WithoutKeyword(tables)) =
                    &delete.from;
                self.change(
                    tables.first().and_then(|table| table_of(&table.relation)),
                    Verb::Delete,
                    Class::WorldAffecting,
                    None,
                    delete.returning.is_some(),
                )
            }
            ast::Statement::Merge(merge) => self.change(
                table_of(&merge.table),
                Verb::Change,
                Class::WorldAffecting,
                Some("MERGE can also insert and delete"),
                true,
            ),
            _ => ControlFlow::Break("it holds a statement that is no query".into()),
        }
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        if !query.locks.is_empty() {
            self.statement.changes.push(Change {
                verb: Verb::Execute,
                class: Class::WorldAffecting,
                table: None,
                note: Some("it locks rows".into()),
            });
        }
        if let Some(with) = &query.with {
            let entries: Vec<_> = with
                .cte_tables
                .iter()
                .map(|entry| {
                    (
                        entry.alias.name.value.clone(),
                        std::ptr::from_ref(&*entry.query),
                    )
                })
                .collect();
            self.scopes.push(Scope {
                query,
                visible: if with.recursive { entries.len() } else { 0 },
                entries,
            });
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        self.scopes.pop_if(|scope| std::ptr::eq(scope.query, query));
        if let Some(scope) = self.scopes.last_mut().filter(|scope| {
            scope
                .entries
                .get(scope.visible)
                .is_some_and(|(_, entry)| std::ptr::eq(*entry, query))
        }) {
            scope.visible += 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<String> {
        if select.into.is_some() {
            ControlFlow::Break("SELECT INTO creates a table".into())
        } else {
            ControlFlow::Continue(())
        }
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<String> {
        match factor {
            TableFactor::Table {
                name: function,
                args: Some(_),
                ..
            }
            | TableFactor::Function { name: function, .. } => {
                self.statement.functions.extend(name(function))
            }
            TableFactor::Table { .. } => {
                let Some(table) = table_of(factor) else {
                    return ControlFlow::Break("a table's name is not understood".into());
                };
                let is_entry = table.schema.is_none()
                    && self.scopes.iter().any(|scope| {
                        scope
                            .entries
                            .iter()
                            .take(scope.visible)
                            .any(|(entry, _)| *entry == table.name)
                    });
                // The table that a statement changes is visited once as such, which is no read.
                let visits = |list: &[Name]| list.iter().filter(|seen| **seen == table).count();
                let changed = self
                    .statement
                    .changes
                    .iter()
                    .filter(|change| {
                        change.table.as_ref() == Some(&table) && change.verb != Verb::Create
                    })
                    .count();
                if visits(&self.statement.targets) < changed
                    && !self.statement.changes.iter().any(|change| {
                        change.verb == Verb::Create && change.table.as_ref() == Some(&table)
                    })
                {
                    self.statement.targets.push(table);
                } else if !is_entry {
                    self.statement.reads.push(table);
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<String> {
        if let Expr::Function(function) = expression {
            self.statement.functions.extend(name(&function.name));
        }
        ControlFlow::Continue(())
    }
}
