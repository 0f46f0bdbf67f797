//! What a template takes from its row, read off its syntax tree.

use std::collections::BTreeSet;

use minijinja::{
    Environment, ErrorKind, Value,
    machinery::ast::{BinOpKind, CallArg, CallType, Expr, Stmt},
};

/// Filters whose first argument names a field.
const BY_FIELD: [&str; 3] = ["selectattr", "rejectattr", "groupby"];

/// A name from outside the template, with the fields that follow it: `author.name`.
pub struct Path {
    pub parts: Vec<String>,
    /// The template may have set the name itself.
    pub is_optional: bool,
    pub is_calculated_with: bool,
}

#[derive(Default)]
pub struct Uses {
    pub paths: Vec<Path>,
    /// Fields taken from anything else, such as the item in a loop.
    pub fields: BTreeSet<String>,
    /// Every string in the template, since any of them could name a field.
    pub strings: BTreeSet<String>,
    /// Whether the template makes things with fields of its own.
    pub makes_fields: bool,
}

struct Walk<'a> {
    environment: &'a Environment<'static>,
    uses: Uses,
    /// The names that the template has set, and whether it surely has.
    locals: Vec<(String, bool)>,
}

/// The error says what is wrong with the template.
type Walked = Result<(), String>;

impl Uses {
    pub fn of(tree: &Stmt, environment: &Environment<'static>) -> Result<Self, String> {
        let mut walk = Walk { environment, uses: Self::default(), locals: Vec::new() };
        walk.statement(tree).map(|()| walk.uses)
    }
}

impl Walk<'_> {
    fn block(&mut self, body: &[Stmt]) -> Walked {
        body.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Stmt) -> Walked {
        let outer = self.locals.len();
        match statement {
            Stmt::Template(template) => self.block(&template.children)?,
            Stmt::EmitRaw(_) => {}
            Stmt::EmitExpr(emit) => self.expr(&emit.expr, false)?,
            Stmt::IfCond(branch) => {
                self.expr(&branch.expr, false)?;
                for body in [&branch.true_body, &branch.false_body] {
                    self.block(body)?;
                    self.locals[outer..].iter_mut().for_each(|(_, surely)| *surely = false);
                }
            }
            Stmt::ForLoop(each) if each.recursive => return Err("has a recursive loop, which is not supported".into()),
            Stmt::ForLoop(each) => {
                self.expr(&each.iter, false)?;
                self.bind(&each.target)?;
                self.locals.push(("loop".into(), true));
                self.exprs(&each.filter_expr, false)?;
                self.block(&each.body)?;
                self.locals.truncate(outer);
                self.block(&each.else_body)?;
            }
            Stmt::WithBlock(with) => {
                for (target, value) in &with.assignments {
                    self.expr(value, true)?;
                    self.bind(target)?;
                }
                self.block(&with.body)?;
                self.locals.truncate(outer);
            }
            Stmt::Set(set) => {
                self.expr(&set.expr, true)?;
                self.bind(&set.target)?;
            }
            Stmt::SetBlock(set) => {
                self.block(&set.body)?;
                self.exprs(&set.filter, false)?;
                self.bind(&set.target)?;
            }
            Stmt::FilterBlock(filter) => {
                self.block(&filter.body)?;
                self.expr(&filter.filter, false)?;
            }
            Stmt::AutoEscape(_) | Stmt::Do(_) => {
                return Err("uses `autoescape` or `do`, which are not supported".into());
            }
        }
        Ok(())
    }

    fn bind(&mut self, target: &Expr) -> Walked {
        match target {
            Expr::Var(name) => self.locals.push((name.id.to_owned(), true)),
            Expr::List(names) => names.items.iter().try_for_each(|name| self.bind(name))?,
            Expr::Tuple(names) => names.items.iter().try_for_each(|name| self.bind(name))?,
            _ => return Err("sets a field, which is not supported; set a plain name".into()),
        }
        Ok(())
    }

    fn exprs<'e, 's: 'e>(&mut self, all: impl IntoIterator<Item = &'e Expr<'s>>, calculates: bool) -> Walked {
        all.into_iter().try_for_each(|expr| self.expr(expr, calculates))
    }

    /// `calculates` is false where the value is only printed or tested for being there.
    fn expr(&mut self, expr: &Expr, calculates: bool) -> Walked {
        if let Some(parts) = path(expr) {
            self.path(parts, calculates);
            return Ok(());
        }
        match expr {
            Expr::Var(_) => {}
            Expr::Const(constant) => {
                let parts = constant.value.as_str().into_iter().flat_map(|text| text.split('.'));
                self.uses.strings.extend(parts.map(str::to_owned));
            }
            Expr::GetAttr(get) => {
                self.uses.fields.insert(get.name.to_owned());
                self.expr(&get.expr, calculates)?;
            }
            Expr::GetItem(get) => self.exprs([&get.expr, &get.subscript_expr], calculates)?,
            Expr::Slice(slice) => {
                self.exprs([&slice.start, &slice.stop, &slice.step].into_iter().flatten().chain([&slice.expr]), false)?;
            }
            Expr::UnaryOp(unary) => self.expr(&unary.expr, true)?,
            Expr::BinOp(binary) => {
                let passes_on = matches!(binary.op, BinOpKind::Concat | BinOpKind::ScAnd | BinOpKind::ScOr);
                self.exprs([&binary.left, &binary.right], calculates || !passes_on)?;
            }
            Expr::Compare(chain) => self.exprs(chain.ops.iter().map(|op| &op.expr).chain([&chain.expr]), true)?,
            Expr::IfExpr(choice) => {
                self.expr(&choice.test_expr, false)?;
                self.exprs(choice.false_expr.iter().chain([&choice.true_expr]), calculates)?;
            }
            Expr::List(list) => self.exprs(&list.items, calculates)?,
            Expr::Tuple(tuple) => self.exprs(&tuple.items, calculates)?,
            Expr::Map(map) => {
                self.uses.makes_fields = true;
                self.exprs(map.keys.iter().chain(&map.values), calculates)?;
            }
            Expr::Filter(filter) => {
                self.check_filter(filter.name, &filter.args)?;
                let passes_on = ["default", "d", "string", "join"].contains(&filter.name);
                self.exprs(filter.expr.iter().chain(arguments(&filter.args)), calculates || !passes_on)?;
            }
            Expr::Test(test) => {
                self.check_test(test.name)?;
                self.exprs(arguments(&test.args).chain([&test.expr]), !test.args.is_empty())?;
            }
            Expr::Call(call) => {
                match call.identify_call() {
                    CallType::Function("range") | CallType::Method(_, "cycle" | "changed") => {}
                    CallType::Function("dict") => self.uses.makes_fields = true,
                    CallType::Method(_, name) => {
                        return Err(format!("calls the method `{name}`; use a filter, as in `title | upper`"));
                    }
                    CallType::Function(name) => {
                        return Err(format!("calls `{name}`; there are only `range` and `dict`"));
                    }
                    CallType::Object(_) => return Err("calls something that is not a function".into()),
                }
                self.exprs(arguments(&call.args), true)?;
            }
        }
        Ok(())
    }

    fn path(&mut self, parts: Vec<String>, is_calculated_with: bool) {
        let set = || self.locals.iter().filter(|(name, _)| *name == parts[0]);
        if !set().any(|(_, surely)| *surely) {
            self.uses.paths.push(Path { is_optional: set().next().is_some(), parts, is_calculated_with });
        } else if parts[0] != "loop" {
            self.uses.fields.extend(parts.into_iter().skip(1));
        }
    }

    fn check_filter(&mut self, name: &str, arguments: &[CallArg]) -> Walked {
        let tried = self.environment.empty_state().apply_filter(name, &[]);
        if tried.is_err_and(|error| error.kind() == ErrorKind::UnknownFilter) {
            let cure = if name == "truncate" {
                "take a slice, as in `body[:200]`"
            } else {
                "see MiniJinja's built-in filters"
            };
            return Err(format!("uses the filter `{name}`, which does not exist; {cure}"));
        }
        self.uses.makes_fields |= name == "groupby";
        for (place, argument) in arguments.iter().enumerate() {
            let (CallArg::Pos(value) | CallArg::Kwarg("attribute", value)) = argument else { continue };
            let Some(text) = string(value) else { continue };
            match (name, place) {
                _ if matches!(argument, CallArg::Kwarg(..)) || (place == 0 && BY_FIELD.contains(&name)) => {
                    let fields = text.split('.').filter(|part| part.parse::<usize>().is_err());
                    self.uses.fields.extend(fields.map(str::to_owned));
                }
                ("map", 0) => self.check_filter(&text, &[])?,
                ("select" | "reject", 0) | ("selectattr" | "rejectattr", 1) => self.check_test(&text)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn check_test(&self, name: &str) -> Walked {
        match self.environment.empty_state().perform_test(name, &[]) {
            Err(error) if error.kind() == ErrorKind::UnknownTest => {
                Err(format!("uses the test `{name}`, which does not exist; test for NULL with `is none`"))
            }
            _ => Ok(()),
        }
    }
}

fn path(expr: &Expr) -> Option<Vec<String>> {
    let (parent, last) = match expr {
        Expr::Var(name) => return Some(vec![name.id.to_owned()]),
        Expr::GetAttr(get) => (&get.expr, get.name.to_owned()),
        Expr::GetItem(get) => (&get.expr, string(&get.subscript_expr)?),
        _ => return None,
    };
    let mut parts = path(parent)?;
    parts.push(last);
    Some(parts)
}

fn string(expr: &Expr) -> Option<String> {
    let Expr::Const(constant) = expr else { return None };
    Value::as_str(&constant.value).map(str::to_owned)
}

fn arguments<'e, 's>(all: &'e [CallArg<'s>]) -> impl Iterator<Item = &'e Expr<'s>> {
    all.iter().map(|argument| match argument {
        CallArg::Pos(expr) | CallArg::Kwarg(_, expr) | CallArg::PosSplat(expr) | CallArg::KwargSplat(expr) => expr,
    })
}
