//! Runs a template so that it pays for the whole size of every list and map that it makes.
//!
//! MiniJinja charges a list for its slots, and for printing only afterwards. `[a, a]`, repeated, is then nearly free to
//! make and endless to print. Charging for the contents keeps every value within what fuel has paid for.

use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, State, Value,
    machinery::{self, Instruction, Instructions},
};

// No template can spell these names.
const MADE: &str = "(made)";
const LOADED: &str = "(loaded)";

const BYTES_PER_FUEL: usize = 64;
const MAX_DEPTH: usize = 64;

pub fn install(environment: &mut Environment) {
    environment.add_filter(MADE, |state: &State, value: Value| {
        if value.as_object().is_some() {
            charge(state, &value, 0)?;
        }
        Ok(value)
    });
    // Indexing, slicing and testing a string take time by its length, and MiniJinja charges nothing for that.
    environment
        .add_filter(LOADED, |state: &State, value: Value| state.consume_fuel(text_fuel(&value) / 4).map(|()| value));
}

pub fn render(environment: &Environment, name: &str, context: Value) -> Result<String, Error> {
    let template = environment.get_template(name)?;
    let compiled = machinery::get_compiled_template(&template);
    let instructions = with_charges(&compiled.instructions);
    let mut text = String::new();
    let mut output = machinery::make_string_output(&mut text);
    machinery::eval(environment, &instructions, context, &compiled.blocks, &mut output, AutoEscape::None)?;
    Ok(text)
}

fn with_charges<'a>(plain: &Instructions<'a>) -> Instructions<'a> {
    use Instruction::*;
    let all = || (0..).map_while(|index| Some((plain.get(index)?, plain.get_line(index).unwrap_or(1) as u16)));
    let has_loop = all().any(|(instruction, _)| matches!(instruction, PushLoop(_)));
    let charge_after = |instruction: &Instruction| match instruction {
        BuildList(_) | BuildTuple(_) | BuildMap(_) | Add | Mul | ApplyFilter(..) | CallFunction(..) => Some(MADE),
        Lookup(_) | GetAttr(_) | GetItem if has_loop => Some(LOADED),
        LoadConst(value) if has_loop && text_fuel(value) > 0 => Some(LOADED),
        _ => None,
    };
    let charged: Vec<u32> = (0..).zip(all()).filter_map(|(at, (step, _))| charge_after(step).map(|_| at)).collect();
    let mut metered = Instructions::new(plain.name(), plain.source());
    for (instruction, line) in all() {
        let mut moved = instruction.clone();
        if let Iterate(to) | Jump(to) | JumpIfFalse(to) | JumpIfFalseOrPop(to) | JumpIfTrueOrPop(to) = &mut moved {
            *to += charged.partition_point(|at| at < to) as u32;
        }
        metered.add_with_line(moved, line);
        if let Some(filter) = charge_after(instruction) {
            // The last argument says that the filter is looked up by name.
            metered.add(ApplyFilter(filter, Some(1), !0));
        }
    }
    metered
}

fn charge(state: &State, value: &Value, depth: usize) -> Result<(), Error> {
    state.consume_fuel(1 + text_fuel(value))?;
    let Some(object) = value.as_object() else { return Ok(()) };
    if depth > MAX_DEPTH {
        return Err(ErrorKind::OutOfFuel.into());
    }
    let inner = |value: Value| charge(state, &value, depth + 1);
    match object.try_iter_pairs() {
        Some(mut pairs) => pairs.try_for_each(|(key, value)| inner(key).and_then(|()| inner(value))),
        None => Ok(()),
    }
}

fn text_fuel(value: &Value) -> u64 {
    (value.as_str().map_or(0, str::len) / BYTES_PER_FUEL) as u64
}
