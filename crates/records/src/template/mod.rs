//! Jinja templates over a row.
//!
//! A template sees its row and nothing else: there is no loader, and fuel bounds its time and memory.

mod context;
mod environment;
mod metered;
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
    limits::{TAG_TERMS, TEMPLATE_BRANCHES, TEMPLATE_BYTES, TEMPLATE_TERMS},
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
                    format!("`{field}` fails for this row on line {line} ({kind}); check the types of its columns, and guard against NULL with `if` or `default`"),
                ),
            }
        })
    }

    /// How the template sees its columns, for a fingerprint.
    pub fn describe(&self) -> serde_json::Value {
        self.context.describe()
    }

    fn run(&self, context: minijinja::Value) -> Result<String, minijinja::Error> {
        metered::render(&self.environment, self.field, context)
    }

    /// A fault that does not depend on the row would set every row aside, and so empty the collection.
    fn try_out(&self) -> Result<(), Fault> {
        let Err(error) = self.run(self.context.sample()) else { return Ok(()) };
        let says = |words| error.detail().is_some_and(|detail| detail.contains(words));
        let why = match error.kind() {
            ErrorKind::TooManyArguments | ErrorKind::MissingArgument => format!("fails: {error}"),
            kind if kind == ErrorKind::OutOfFuel || says("too large") || says("too many") => RUNAWAY.to_owned(),
            _ if says("unsupported types") && !says("undefined") => format!("fails: {error}; join text with `~`"),
            _ => return Ok(()),
        };
        Err(crate::invalid(format!("`{}` {why}", self.field)))
    }
}

/// Chains of operators, of `elif` and of `set` nest as deep as they are long, which the parser's own limit does not see.
fn check_size(source: &str, environment: &Environment) -> Result<(), String> {
    let check = |what: &str, count: usize, limit: usize| {
        if count > limit { Err(format!("has more than {limit} {what}; simplify it")) } else { Ok(()) }
    };
    check("bytes", source.len(), TEMPLATE_BYTES)?;
    let (mut in_tag, mut branches) = (0, 0);
    let tokens = machinery::tokenize(source, false, environment.syntax().clone()).map_while(Result::ok);
    for (before, (token, _)) in tokens.enumerate() {
        in_tag = if matches!(token, Token::VariableStart | Token::BlockStart) { 0 } else { in_tag + 1 };
        branches += usize::from(matches!(token, Token::Ident("elif")));
        check("names, values and signs in one tag", in_tag, TAG_TERMS)?;
        check("names, values and signs", before + 1, TEMPLATE_TERMS)?;
        check("uses of `elif`", branches, TEMPLATE_BRANCHES)?;
    }
    Ok(())
}
