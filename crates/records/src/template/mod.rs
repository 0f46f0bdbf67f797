//! Jinja templates over a row.
//!
//! A template sees its row and nothing else: there is no loader, and fuel bounds its time and memory.

mod context;
mod environment;
mod uses;

use icesync_api::{Fault, Reason, Result};
use icesync_lake::Row;
use minijinja::{
    Environment, ErrorKind,
    machinery::{self, Token},
};

use self::{context::Context, uses::Uses};
use crate::{
    SetAside,
    columns::Resolver,
    limits::{TAG_TERMS, TEMPLATE_BYTES},
};

const RUNAWAY: &str = "takes more steps or memory than a template may; simplify it";

pub struct Template {
    /// The part of the spec that it comes from, and its name in the environment.
    field: &'static str,
    environment: Environment<'static>,
    context: Context,
}

impl Template {
    pub fn compile(field: &'static str, source: &str, resolver: &mut Resolver) -> Result<Self> {
        let refused = |why: String| crate::invalid(format!("`{field}` {why}"));
        let syntax = |error: minijinja::Error| refused(format!("is not a Jinja template: {error}"));
        let mut environment = environment::new().map_err(syntax)?;
        check_size(source, &environment).map_err(refused)?;
        let tree = machinery::parse(source, field, environment.syntax().clone()).map_err(syntax)?;
        let context = Context::new(field, &Uses::of(&tree, &environment).map_err(refused)?, resolver)?;
        environment.add_template_owned(field, source.to_owned()).map_err(syntax)?;
        let template = Self { field, environment, context };
        template.try_out().map(|()| template)
    }

    pub fn render(&self, row: &Row) -> Result<String, SetAside> {
        self.run(self.context.of(&row.values)).map_err(|error| {
            let (field, line) = (self.field, error.line().unwrap_or(1));
            // The error's detail can quote the row.
            match error.kind() {
                ErrorKind::OutOfFuel => SetAside::new(Reason::RowTooLarge, format!("for this row, `{field}` {RUNAWAY}")),
                kind => SetAside::new(
                    Reason::InvalidRow,
                    format!("`{field}` fails for this row on line {line} ({kind}); guard against NULL with `if` or `default`"),
                ),
            }
        })
    }

    /// How the template sees its columns, for a fingerprint.
    pub fn describe(&self) -> serde_json::Value {
        self.context.describe()
    }

    fn run(&self, context: minijinja::Value) -> Result<String, minijinja::Error> {
        self.environment.get_template(self.field)?.render(context)
    }

    /// A template that runs away on a tiny row would set every row aside, and so empty the collection.
    fn try_out(&self) -> Result<(), Fault> {
        match self.run(self.context.sample()) {
            Err(error) if error.kind() == ErrorKind::OutOfFuel => {
                Err(crate::invalid(format!("`{}` {RUNAWAY}", self.field)))
            }
            _ => Ok(()),
        }
    }
}

/// A chain of operators or filters is a tree as deep as the chain is long, which the parser's own limit does not see.
fn check_size(source: &str, environment: &Environment) -> Result<(), String> {
    if source.len() > TEMPLATE_BYTES {
        return Err(format!("has {} bytes, and the limit is {TEMPLATE_BYTES}; shorten it", source.len()));
    }
    let mut terms = 0;
    for (token, span) in machinery::tokenize(source, false, environment.syntax().clone()).map_while(Result::ok) {
        terms = if matches!(token, Token::VariableStart | Token::BlockStart) { 0 } else { terms + 1 };
        if terms > TAG_TERMS {
            let line = span.start_line;
            return Err(format!(
                "has more than {TAG_TERMS} names, values and operators in one tag on line {line}; split it"
            ));
        }
    }
    Ok(())
}
