//! SHOW CREATE: a definition as a statement that would make it again.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, Ident, ObjectName, SelectItem, TableFactor, VisitMut, VisitorMut,
    visit_expressions,
};

use super::alter::is_named;
use super::parser::{parse_query, quote_name};
use super::quality::has_exact_column;
use super::statement::Emit;
use super::types::fold_name;
use crate::catalog::{Binding, Catalog, DEFAULT_SCHEMA, Definition, Index, ObjectKind, Query, StoredColumn};
use crate::data::display_span;
use crate::error::Result;

fn qualified(definition: &Definition) -> String {
    in_schema(&definition.schema, definition.signature().map_or(&definition.name, |function| &function.name))
}

pub(super) fn in_schema(schema: &str, name: &str) -> String {
    let name = quote_name(name);
    if schema == DEFAULT_SCHEMA { name } else { format!("{}.{name}", quote_name(schema)) }
}

/// With a statement for each index after it.
pub fn create_statement(definition: &Definition, catalog: &Catalog) -> Result<String> {
    let indexes = definition.indexes.iter().map(|Index { name, columns, orders, unique, .. }| {
        let column =
            |(column, order): (&usize, _)| format!("{}{order}", quote_name(&definition.columns[*column].column.name));
        let (columns, unique) =
            (Vec::from_iter(columns.iter().zip(orders).map(column)), if *unique { " UNIQUE" } else { "" });
        format!(";\nCREATE{unique} INDEX {} ON {} ({})", quote_name(name), qualified(definition), columns.join(", "))
    });
    Ok([create_object(definition, catalog)?].into_iter().chain(indexes).collect())
}

fn create_object(definition: &Definition, catalog: &Catalog) -> Result<String> {
    if let Some((body, signature)) = definition.query().zip(definition.signature()) {
        let body = current_text(body, catalog)?;
        return Ok(super::function::create_statement(definition, signature, &qualified(definition), &body));
    }
    let start = format!("CREATE {} {}", definition.object_kind().to_string().to_uppercase(), qualified(definition));
    let option = |(name, value): (&String, &String)| {
        let is_plain = name.chars().all(|it| it.is_ascii_lowercase() || "_.".contains(it));
        let value = match definition.options.secrets.get(name).and_then(|id| catalog.rights.secrets.get(id)) {
            Some(secret) => format!("SECRET {}", in_schema(&secret.schema, &secret.name)),
            None => format!("'{}'", value.replace('\'', "''")),
        };
        format!("{} = {value}", if is_plain { name.clone() } else { quote_name(name) })
    };
    let options: Vec<String> = definition.options.written.iter().map(option).collect();
    let with = if options.is_empty() { String::new() } else { format!(" WITH ({})", options.join(", ")) };
    let name_of = |column: &usize| quote_name(&definition.columns[*column].column.name);
    let names = |columns: &[usize]| columns.iter().map(name_of).collect::<Vec<_>>().join(", ");

    if let Some(query) = definition.query() {
        let emit = emit_clause(definition);
        if let Some(consumer) = definition.consumer() {
            let word = if consumer.destination.is_some() { "FROM" } else { "ON" };
            return Ok(
                match definition.reads().next().and_then(|id| catalog.get(id)).filter(|_| consumer.names_relation) {
                    Some(relation) => format!("{start} {word} {}{emit}{with}", qualified(relation)),
                    None => format!("{start} AS\n{}{emit}\n{}", current_text(query, catalog)?, with.trim_start()),
                },
            );
        }
        let columns = names(&Vec::from_iter(0..definition.columns.len() - usize::from(has_exact_column(definition))));
        return Ok(format!("{start} ({columns}){with} AS\n{}{emit}", current_text(query, catalog)?));
    }
    let mut elements: Vec<String> = definition.columns.iter().filter(|it| !it.dropped).map(column).collect();
    elements.extend(definition.constraints().map(|key| {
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

fn column(StoredColumn { column, precision, not_null, default, generated, sequence, .. }: &StoredColumn) -> String {
    let declared = sequence.as_ref().map(|sequence| super::sequence::declaration(&column.sql_type, sequence));
    let mut sql_type = declared.unwrap_or_else(|| column.sql_type.to_string());
    if let Some(decimals) = precision {
        sql_type = sql_type.replacen(' ', &format!("({decimals}) "), 1);
    }
    let mut text = format!("{} {sql_type}", quote_name(&column.name));
    text.extend(default.iter().map(|default| format!(" DEFAULT {}", default.text)));
    text.extend(generated.iter().map(|generated| format!(" GENERATED ALWAYS AS ({}) STORED", generated.text)));
    text + if *not_null { " NOT NULL" } else { "" }
}

fn emit_clause(definition: &Definition) -> String {
    match definition.materialized().map(super::define::emit_of).unwrap_or_default() {
        Emit::Changes => String::new(),
        Emit::OnWindowClose => "\nEMIT ON WINDOW CLOSE".into(),
        Emit::Every(every_us) => format!("\nEMIT CHANGES EVERY INTERVAL '{}'", display_span(every_us)),
    }
}

/// The query of a view, or the body of a function.
pub fn query_text(definition: &Definition, catalog: &Catalog) -> Result<Option<String>> {
    definition.query().map(|query| Ok(current_text(query, catalog)? + &emit_clause(definition))).transpose()
}

/// The query as it was typed, unless its names would now mean something else.
fn current_text(query: &Query, catalog: &Catalog) -> Result<String> {
    let with_definition =
        query.bindings.iter().filter_map(|binding| Some((binding, &**catalog.get(binding.relation)?)));
    let is_changed = |(was, now): &(&Binding, &Definition)| {
        was.name != now.name || was.schema.as_deref().unwrap_or(DEFAULT_SCHEMA) != now.schema || is_reshaped(was, now)
    };
    let changed: Vec<_> = with_definition.filter(is_changed).collect();
    if changed.is_empty() {
        return Ok(query.text.clone());
    }
    let mut parsed = parse_query(&query.text)?;
    let is_used = |name: &&str| {
        let found = visit_expressions(&parsed, |expr| match path(expr).last() {
            Some(ident) if is_named(ident, name) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
        found.is_break()
    };
    let hidden = ["_pos", "_time"].into_iter().filter(is_used).collect();
    let _ = parsed.visit(&mut PlainWindows);
    let _ = parsed.visit(&mut Renamer { changed, hidden, scopes: Vec::new() });
    Ok(parsed.to_string())
}

fn is_reshaped(was: &Binding, now: &Definition) -> bool {
    let is_changed =
        |(column, now): (usize, &StoredColumn)| !now.dropped && was.columns.get(column) != Some(&now.column.name);
    now.columns.iter().enumerate().any(is_changed)
}

/// The columns that a query knows, by the names that it knows them by, but for those that have been dropped.
fn still_there<'a>(was: &'a Binding, now: &'a Definition) -> impl Iterator<Item = (&'a String, &'a StoredColumn)> {
    was.columns.iter().zip(&now.columns).filter(|(_, stored)| !stored.dropped)
}

/// Empty unless `expr` is a name.
fn path(expr: &ast::Expr) -> Vec<&Ident> {
    match expr {
        ast::Expr::Identifier(ident) => vec![ident],
        ast::Expr::CompoundIdentifier(idents) => idents.iter().collect(),
        _ => Vec::new(),
    }
}

/// Respells Flink's `TABLE(TUMBLE(DATA => t, …))` as `TUMBLE(t, …)`.
struct PlainWindows;

impl VisitorMut for PlainWindows {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::TableFunction { expr: ast::Expr::Function(call), alias } = factor
            && let ast::FunctionArguments::List(list) = &call.args
        {
            let args = Some(ast::TableFunctionArgs { args: list.args.clone(), settings: None });
            let (with_hints, version, with_ordinality, partitions, json_path, sample, index_hints) = Default::default();
            let (name, alias) = (call.name.clone(), alias.take());
            *factor = TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
            };
        }
        if let TableFactor::Table { args: Some(ast::TableFunctionArgs { args, .. }), .. } = factor
            && let Some(FunctionArg::Named { name, arg, .. }) = args.first()
            && is_named(name, "data")
        {
            args[0] = FunctionArg::Unnamed(arg.clone());
        }
        ControlFlow::Continue(())
    }
}

/// Makes each relation that has changed look as it did.
struct Renamer<'a> {
    changed: Vec<(&'a Binding, &'a Definition)>,
    /// The hidden columns of streams that the query names.
    hidden: Vec<&'static str>,
    /// For each enclosing query, the names in its WITH, and how many of them are in sight so far.
    scopes: Vec<(Vec<Ident>, usize)>,
}

impl<'a> Renamer<'a> {
    /// What `factor` reads, by itself or as the first argument of a window, if that has changed.
    fn read_by(&self, factor: &TableFactor) -> Option<(&'a Binding, &'a Definition)> {
        let TableFactor::Table { name, args, .. } = factor else { return None };
        let name = match args.as_ref().map(|args| args.args.first()) {
            None => name.0.iter().filter_map(|part| part.as_ident()).collect(),
            Some(Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)))) => path(expr),
            Some(_) => return None,
        };
        self.changed.iter().copied().find(|(was, _)| {
            let parts: Vec<&String> = was.schema.iter().chain([&was.name]).collect();
            let mut in_sight = self.scopes.iter().flat_map(|(names, count)| names.iter().take(*count));
            parts.len() == name.len()
                && parts.iter().zip(&name).all(|(part, ident)| is_named(ident, part))
                && (was.schema.is_some() || !in_sight.any(|ident| is_named(ident, &was.name)))
        })
    }

    fn replacement(&self, was: &Binding, now: &Definition) -> Ident {
        if !is_reshaped(was, now) {
            return Ident::new(qualified(now));
        }
        let as_before = |(was, now): (&String, &StoredColumn)| match &now.column.name {
            now if now == was => quote_name(now),
            now => format!("{} AS {}", quote_name(now), quote_name(was)),
        };
        let hidden = self.hidden.iter().filter(|_| now.object_kind() == ObjectKind::Stream).map(|it| it.to_string());
        let columns: Vec<String> = still_there(was, now).map(as_before).chain(hidden).collect();
        Ident::new(format!("(SELECT {} FROM {})", columns.join(", "), qualified(now)))
    }
}

impl VisitorMut for Renamer<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<()> {
        let names: Vec<_> = query.with.iter().flat_map(|it| &it.cte_tables).map(|it| it.alias.name.clone()).collect();
        let in_sight = if query.with.as_ref().is_some_and(|with| with.recursive) { names.len() } else { 0 };
        self.scopes.push((names, in_sight));
        ControlFlow::Continue(())
    }

    /// The first queries inside another are those of its WITH.
    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
        self.scopes.pop();
        self.scopes.last_mut().into_iter().for_each(|(_, in_sight)| *in_sight += 1);
        ControlFlow::Continue(())
    }

    /// A subquery cannot hide columns, so a `*` that would take them in is spelled out.
    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<()> {
        if let [ast::TableWithJoins { relation: relation @ TableFactor::Table { alias, args, .. }, joins }] =
            &select.from[..]
            && let Some((was, now)) = self.read_by(relation)
            && is_reshaped(was, now)
            && !self.hidden.is_empty()
            && joins.is_empty()
            && alias.as_ref().is_none_or(|alias| alias.columns.is_empty())
        {
            let edges = args.iter().map(|_| "window_start, window_end".to_owned());
            let columns =
                Vec::from_iter(still_there(was, now).map(|(name, _)| quote_name(name)).chain(edges)).join(", ");
            let is_star =
                |item: &&mut SelectItem| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..));
            for star in select.projection.iter_mut().filter(is_star) {
                *star = SelectItem::UnnamedExpr(ast::Expr::Identifier(Ident::new(&columns)));
            }
        }
        ControlFlow::Continue(())
    }

    /// A function that was found on the search path gets its schema.
    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
        if let ast::Expr::Function(ast::Function { name, .. }) = expr
            && let [called] = &fold_name(name)[..]
            && let Some((_, now)) = self.changed.iter().find(|it| it.1.signature().is_some_and(|it| it.name == *called))
        {
            *name = ObjectName::from(vec![Ident::new(qualified(now))]);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let (Some((was, now)), TableFactor::Table { name, alias, args, .. }) = (self.read_by(factor), factor) {
            let new = self.replacement(was, now);
            match args {
                Some(args) => args.args[0] = FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Identifier(new))),
                None => *name = ObjectName::from(vec![new]),
            }
            let name = Ident::new(quote_name(&was.name));
            alias.get_or_insert(ast::TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        }
        ControlFlow::Continue(())
    }
}
