//! The Jinja that templates get.

use minijinja::{
    Environment, Error, State, UndefinedBehavior, Value, escape_formatter, filters,
    syntax::SyntaxConfig,
    value::{Rest, ValueOrKwargs},
};

use crate::limits::TEMPLATE_FUEL;

/// NULL is Jinja's undefined, which is empty in text, loops and most filters. Misspelt names, which would be too, are
/// refused before a template runs.
pub fn new() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.set_fuel(Some(TEMPLATE_FUEL));
    super::metered::install(&mut environment);
    environment.add_test("none", |value: &Value| value.is_none() || value.is_undefined());
    // A slice of NULL is an empty list.
    environment.set_formatter(|out, state, value| {
        if value.is_none() || value.len() == Some(0) { Ok(()) } else { escape_formatter(out, state, value) }
    });
    for (name, filter, for_null) in [
        ("length", Value::from_function(filters::length), Value::from(0)),
        ("count", Value::from_function(filters::length), Value::from(0)),
        ("first", Value::from_function(filters::first), Value::UNDEFINED),
        ("items", Value::from_function(filters::items), Value::UNDEFINED),
        ("dictsort", Value::from_function(filters::dictsort), Value::UNDEFINED),
        ("split", Value::from_function(filters::split), Value::UNDEFINED),
        ("lines", Value::from_function(filters::lines), Value::UNDEFINED),
        ("round", Value::from_function(filters::round), Value::UNDEFINED),
        ("abs", Value::from_function(filters::abs), Value::UNDEFINED),
    ] {
        environment.add_filter(name, move |state: &mut State, arguments: Rest<ValueOrKwargs>| {
            let arguments: Vec<Value> = arguments.0.into_iter().map(Value::from).collect();
            match arguments.first() {
                Some(value) if value.is_undefined() => Ok(for_null.clone()),
                _ => filter.call(state, &arguments),
            }
        });
    }
    Ok(environment)
}
