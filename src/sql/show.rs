//! SHOW CREATE: a definition as a statement that would make it again.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Ident, ObjectName, TableFactor, VisitMut, VisitorMut};

use super::alter::is_named;
use super::parser::{parse_query, quote_name};
use crate::catalog::{Binding, Catalog, DEFAULT_SCHEMA, Definition, Query, StoredColumn};
use crate::data::display_span;
use crate::error::Result;

fn qualified(definition: &Definition) -> String {
    let name = quote_name(&definition.name);
    if definition.schema == DEFAULT_SCHEMA { name } else { format!("{}.{name}", quote_name(&definition.schema)) }
}

pub fn create_statement(definition: &Definition, catalog: &Catalog) -> Result<String> {
    let start = format!("CREATE {} {}", definition.object_kind().to_string().to_uppercase(), qualified(definition));
    let option = |(name, value): (&String, &String)| format!("{name} = '{}'", value.replace('\'', "''"));
    let options: Vec<String> = definition.options.written.iter().map(option).collect();
    let with = if options.is_empty() { String::new() } else { format!(" WITH ({})", options.join(", ")) };
    let name_of = |column: &usize| quote_name(&definition.columns[*column].column.name);
    let names = |columns: &[usize]| columns.iter().map(name_of).collect::<Vec<_>>().join(", ");

    if let Some(query) = definition.query() {
        let columns = names(&Vec::from_iter(0..definition.columns.len()));
        let emit =
            if definition.materialized().is_some_and(|view| view.on_close) { "\nEMIT ON WINDOW CLOSE" } else { "" };
        return Ok(format!("{start} ({columns}){with} AS\n{}{emit}", current_text(query, catalog)?));
    }
    let mut elements: Vec<String> = definition.columns.iter().map(column).collect();
    elements.extend(definition.keys().iter().map(|key| {
        let kind = if key.primary { "PRIMARY KEY" } else { "UNIQUE" };
        format!("CONSTRAINT {} {kind} ({})", quote_name(&key.name), names(&key.columns))
    }));
    let checks = definition.checks().iter();
    elements
        .extend(checks.map(|check| format!("CONSTRAINT {} CHECK ({})", quote_name(&check.name), check.condition.text)));
    elements.extend(definition.event_time().map(|event_time| {
        let time = name_of(&event_time.column);
        format!("WATERMARK FOR {time} AS {time} - INTERVAL '{}'", display_span(event_time.delay_us))
    }));
    Ok(format!("{start} (\n  {}\n){with}", elements.join(",\n  ")))
}

fn column(StoredColumn { column, not_null, default, generated, .. }: &StoredColumn) -> String {
    let mut text = format!("{} {}", quote_name(&column.name), column.sql_type);
    text.extend(default.iter().map(|default| format!(" DEFAULT {}", default.text)));
    text.extend(generated.iter().map(|generated| format!(" GENERATED ALWAYS AS ({}) STORED", generated.text)));
    text + if *not_null { " NOT NULL" } else { "" }
}

/// The query as it was typed, unless something that it reads has been renamed since.
fn current_text(query: &Query, catalog: &Catalog) -> Result<String> {
    let with_definition =
        query.bindings.iter().filter_map(|binding| Some((binding, &**catalog.get(binding.relation)?)));
    let renamed: Vec<_> =
        with_definition.filter(|(was, now)| was.name != now.name || has_new_columns(was, now)).collect();
    if renamed.is_empty() {
        return Ok(query.text.clone());
    }
    let mut parsed = parse_query(&query.text)?;
    let _ = parsed.visit(&mut Renamer(renamed));
    Ok(parsed.to_string())
}

fn has_new_columns(was: &Binding, now: &Definition) -> bool {
    was.columns.iter().zip(&now.columns).any(|(was, now)| *was != now.column.name)
}

struct Renamer<'a>(Vec<(&'a Binding, &'a Definition)>);

impl Renamer<'_> {
    /// What to write in place of `name`, and the name that the rest of the query knows it by.
    fn replacement(&self, name: &[&Ident]) -> Option<(Ident, Ident)> {
        let (was, now) = self.0.iter().find(|(was, _)| {
            let parts: Vec<&String> = was.schema.iter().chain([&was.name]).collect();
            parts.len() == name.len() && parts.iter().zip(name).all(|(part, ident)| is_named(ident, part))
        })?;
        let as_before =
            |(was, now): (&String, &StoredColumn)| format!("{} AS {}", quote_name(&now.column.name), quote_name(was));
        let columns: Vec<String> = was.columns.iter().zip(&now.columns).map(as_before).collect();
        let text = if has_new_columns(was, now) {
            format!("(SELECT {} FROM {})", columns.join(", "), qualified(now))
        } else {
            qualified(now)
        };
        Some((Ident::new(text), Ident::new(quote_name(&was.name))))
    }
}

impl VisitorMut for Renamer<'_> {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        let TableFactor::Table { name, alias, args, .. } = factor else { return ControlFlow::Continue(()) };
        let old_name = match args.as_mut().map(|args| args.args.first_mut()) {
            None => self.replacement(&name.0.iter().filter_map(|part| part.as_ident()).collect::<Vec<_>>()).map(
                |(new, old)| {
                    *name = ObjectName::from(vec![new]);
                    old
                },
            ),
            // The first argument of TUMBLE or HOP.
            Some(Some(ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expr)))) => {
                let parts = match &*expr {
                    ast::Expr::Identifier(ident) => vec![ident],
                    ast::Expr::CompoundIdentifier(idents) => idents.iter().collect(),
                    _ => Vec::new(),
                };
                self.replacement(&parts).map(|(new, old)| (old, *expr = ast::Expr::Identifier(new)).0)
            }
            Some(_) => None,
        };
        if let (Some(name), None) = (old_name, &alias) {
            *alias = Some(ast::TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        }
        ControlFlow::Continue(())
    }
}
