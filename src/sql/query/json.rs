//! The aggregates that build JSON. Each is an `array_agg`, and a function of its result.

use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArguments, Ident, ObjectName};

use super::binder::Binder;
use super::call::positional;
use super::typed::{Typed, no_match};
use crate::error::Result;
use crate::functions::json::{AGGREGATES, MEMBER};

impl Binder<'_> {
    /// `None` if `name` is not one of them.
    pub fn json_aggregate(&mut self, name: &str, function: &ast::Function) -> Result<Option<Typed>> {
        let Some((_, finish)) = AGGREGATES.iter().find(|(aggregate, _)| *aggregate == name) else { return Ok(None) };
        let mut gather = ast::Function { name: named("array_agg"), ..function.clone() };
        let FunctionArguments::List(list) = &mut gather.args else { return Ok(None) };
        match (name.contains("object"), list.args.len()) {
            (false, 1) => {}
            (true, 2) => {
                let args = std::mem::take(&mut list.args);
                let member = ast::Function {
                    name: named(MEMBER),
                    args: FunctionArguments::List(ast::FunctionArgumentList {
                        duplicate_treatment: None,
                        args,
                        clauses: Vec::new(),
                    }),
                    filter: None,
                    over: None,
                    within_group: Vec::new(),
                    ..function.clone()
                };
                list.args.push(FunctionArg::Unnamed(ast::Expr::Function(member).into()));
            }
            _ => return Err(no_match(name, &self.exprs(positional(&list.args)?)?, false, false)),
        }
        let gathered = self.function(&gather)?;
        self.call(finish, vec![gathered]).map(Some)
    }
}

fn named(name: &str) -> ObjectName {
    Ident::new(name).into()
}
