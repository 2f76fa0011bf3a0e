//! Names, written so that they read back the same.

use datafusion::sql::sqlparser::ast::{Expr, SelectItem, SetExpr};

use super::parse_query;

/// Words that parse as a name, but mean something else in a definition, an expression or PostgreSQL.
const MEANINGFUL: &str = "all analyse analyze any array asymmetric authorization binary both case cast collation \
    concurrently cross current_catalog current_date current_role current_schema current_time current_timestamp \
    current_user default deferrable freeze full ilike initially inner interval is isnull join lateral leading left like \
    localtime localtimestamp natural not notnull only outer overlaps placing right session_user similar some \
    symmetric tablesample trailing user variadic verbose";

/// Quotes `name` only if it needs it.
pub fn quote_name(name: &str) -> String {
    if reads_back(name) { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

fn reads_back(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if !is_plain || MEANINGFUL.split(' ').any(|word| word == name) {
        return false;
    }
    // The parser knows best which other words it takes for its own.
    let Ok(query) = parse_query(&format!("SELECT {name}, {name} + 1 FROM {name}, {name}")) else { return false };
    let SetExpr::Select(select) = &*query.body else { return false };
    let [SelectItem::UnnamedExpr(alone), SelectItem::UnnamedExpr(sum)] = &select.projection[..] else { return false };
    matches!((alone, sum), (Expr::Identifier(_), Expr::BinaryOp { .. })) && select.from.len() == 2
}
