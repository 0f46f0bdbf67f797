use icesync_api::Reason;

use super::*;

fn compiled(template: &str, kinds: &[Kind]) -> Result<Recipe> {
    compile(json!({"template": template}), &schema(kinds))
}

fn render(template: &str, kind: Kind, x: Value) -> String {
    let rendered = records(&compiled(template, &[kind]).unwrap(), &[(X, x), (TITLE, text("Title"))]);
    rendered.map_or_else(|aside| aside.message, |records| records.iter().map(|record| &*record.document).collect())
}

fn reviews() -> Kind {
    list_of(Kind::Struct(vec![column(10, "note", Kind::Text), column(11, "stars", Kind::Int)]))
}

#[test]
fn null_is_empty() {
    let filters = "upper lower title capitalize trim replace('a','b') first last round abs join(',') string indent(2) \
                   sort|join unique|join reverse|join split(',')|join lines|join list|join map('upper')|join min max \
                   select|join items|join dictsort|join";
    let filtered = filters.split_whitespace().map(|filter| format!("x | {filter}"));
    let plain = ["x", "x ~ x", "x[:3]", "x[0]", "x if x", "none"].map(String::from);
    let wrong = |expr: &String| render(&format!("<{{{{ {expr} }}}}>"), Kind::Text, Value::Null) != "<>";
    assert_eq!(plain.into_iter().chain(filtered).filter(wrong).collect::<Vec<_>>(), [""; 0]);
    let guarded =
        "{{ x | default('n/a') }} {{ x | length }}{% if x is none %} null{% endif %}{% for i in x %}!{% endfor %}";
    assert_eq!(render(guarded, list_of(Kind::Text), Value::Null), "n/a 0 null");
}

#[test]
fn values_are_neither_escaped_nor_run() {
    let value = "<b> & \"{{ title }}\"";
    assert_eq!(render("{{ x }}", Kind::Text, text(value)), value);
}

#[test]
fn values_print_as_they_are_written() {
    let money = Kind::Decimal { scale: 2 };
    assert_eq!(render("{{ x }} EUR", money.clone(), decimal(1250, 2)), "12.50 EUR");
    assert_eq!(render("{{ 'dear' if x > 100 else 'cheap' }} {{ x * 2 }}", money, decimal(1225, 2)), "cheap 24.5");
    assert_eq!(render("{{ x }}", Kind::Float, Value::Float(0.1)), "0.1");
    assert_eq!(render("{{ x | round(precision=1) }}", Kind::Double, Value::Double(0.26)), "0.3");
    assert_eq!(render("{{ x }}", Kind::Bool, Value::Bool(true)), "True");
    assert_eq!(render("{{ x }} in {{ x[:4] }}", Kind::Date, Value::Date(19_805)), "2024-03-23 in 2024");
}

#[test]
fn lists_maps_and_structs_can_be_taken_apart() {
    let review = |note, stars| Value::Struct(vec![text(note), Value::Int(stars)]);
    let both = Value::List(vec![review("good", 5), Value::Null, review("poor", 1)]);
    let looped = "{% for r in x if r %}{{ loop.index }}. {{ r.note }} {% endfor %}";
    assert_eq!(render(looped, reviews(), both.clone()), "1. good 2. poor");
    let piped = "{{ x | selectattr('stars', 'gt', 3) | map(attribute='note') | join }} {{ x[2].note }}";
    assert_eq!(render(piped, reviews(), both), "good poor");
    let (map, entries) = (Kind::Map(Box::new(Kind::Text), Box::new(Kind::Int)), vec![(text("a"), Value::Int(1))]);
    assert_eq!(
        render("{{ x.a }}{{ x.b }} {% for k, v in x | items %}{{ k }}={{ v }}{% endfor %}", map, Value::Map(entries)),
        "1 a=1"
    );
}

#[test]
fn a_name_that_the_template_sets_may_also_be_a_column() {
    assert_eq!(render("{% set x = x | upper %}{{ x }}", Kind::Text, text("a")), "A");
    assert_eq!(render("{% if x %}{% set title = x %}{% endif %}{{ title }}", Kind::Text, Value::Null), "Title");
    assert_eq!(render("{% if x %}{% set note = x %}{% endif %}{{ note }}", Kind::Text, text("a")), "a");
    assert_eq!(render("{% for title in [1] %}{{ title }}{% endfor %}{{ title }}", Kind::Text, Value::Null), "1Title");
}

#[test]
fn branches_and_loops_work_around_filters_and_lists() {
    let template = "{% for i in range(4) if i + 1 > 1 %}{{ [x, title] | select | join('-') if i is odd else x | upper or i * 2 }} \
                    {% else %}never{% endfor %}{{ (x | length and x | upper) ~ '.' }}";
    assert_eq!(render(template, Kind::Text, text("a")), "a-Title A a-Title A.");
    assert_eq!(render(template, Kind::Text, Value::Null), "Title 4 Title 0.");
}

#[test]
fn a_column_with_any_name_is_reached_through_row() {
    let schema = table(vec![column(ID, "id", Kind::Int), column(X, "Product Name", Kind::Text)]);
    let recipe = compile(json!({"template": "{{ row['Product Name'] }}"}), &schema).unwrap();
    assert_eq!(documents(&recipe, &[(X, text("Bell"))]), ["Bell"]);
}

#[test]
fn a_mistake_is_refused_before_any_row_is_read() {
    for (template, words) in [
        ("{% if false %}{{ titel }}{% endif %}", "did you mean `title`"),
        ("{{ title.length }}", "`title.length`"),
        ("{% for r in x %}{{ r.ntoe }}{% endfor %}", "did you mean `note`"),
        ("{{ x | map(attribute='ntoe') | join }}", "did you mean `note`"),
        ("{% for r in x %}{% endfor %}{{ r }}", "column `r`"),
        ("{{ title | uper }}", "filter `uper`"),
        ("{{ x | map('uper') }}", "filter `uper`"),
        ("{{ title is null }}", "test `null`"),
        ("{{ title.upper() }}", "title | upper"),
        ("{{ debug() }}", "calls `debug`"),
        ("{{ title + id }}", "join text with `~`"),
        ("{{ title | replace('a') }}", "missing argument"),
        ("{{ title", "not a Jinja template"),
        ("{% include 'other.txt' %}", "unknown statement include"),
    ] {
        assert_refused(compiled(template, &[reviews()]), words);
    }
}

#[test]
fn a_template_cannot_run_away() {
    let doubling = format!("{{% set a = 'xx' %}}{}", "{% set a = a ~ a %}".repeat(64));
    let shared = format!("{{% set a = [1] %}}{}{{{{ a }}}}", "{% set a = [a, a] %}".repeat(64));
    for template in [
        "{{ 'x' * 10**9 }}",
        "{{ title * 99999999 }}",
        "{{ ([1] * 10**8) | list }}",
        "{{ range(10**9) | list }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% for a in range(99999) %}{{ 'x' * 99999 }}{% endfor %}",
        "{{ 'a\nb' | indent(10**10) }}",
        "{{ '%9999999999s' | format(title) }}",
        "{{ range(9) | batch(10**10, 0) | list }}",
        "{{ (['x' * 10**7] * 10**5) ~ '' }}",
        "{{ range(99999) | batch(99999, 'x' * 10**7) | map('batch', 10**5, 1) | list * 99 }}",
        "{{ range(99999) | map(attribute='a', default=dict(a='x' * 10**7)) | string }}",
        &"{% set title = [[[[title]]]] %}".repeat(20),
        "{% set a = 'x' * 10**6 %}{% for i in range(99999) %}{{ a[0] }}{% endfor %}",
        &doubling,
        &shared,
    ] {
        assert_refused(compiled(template, &[]), "more steps or memory");
    }
}

#[test]
fn size_and_nesting_have_limits() {
    let branches = |count| format!("{{% if not id %}}{}{{% else %}}", "{% elif not id %}".repeat(count));
    for (template, words) in [
        ("x".repeat(32 * 1024 + 1), "more than 32768 bytes"),
        ("{{ id }}".repeat(700), "more than 2000"),
        (format!("{{{{ id{} }}}}", "+1".repeat(9000)), "in one tag"),
        (format!("{{{{ {}1{} }}}}", "(".repeat(90), ")".repeat(90)), "recursion limits"),
        ("{% if id %}".repeat(400), "recursion limits"),
        (branches(51), "uses of `elif`"),
    ] {
        assert_refused(compiled(&template, &[]), words);
    }
    let (ifs, sum, ends) = ("{% if id %}".repeat(130), "+1".repeat(98), "{% endif %}".repeat(131));
    assert_eq!(render(&format!("{}{ifs}{{{{ id{sum} }}}}{ends}", branches(50)), Kind::Int, Value::Null), "105");
    let nesting = "{% set a = 1 %}{% for i in range(50000) %}{% set a = [a] %}{% endfor %}{{ a }}";
    assert_eq!(render(nesting, Kind::Int, Value::Null), "1");
}

#[test]
fn a_row_that_a_template_fails_on_is_set_aside_without_its_values() {
    let recipe = compiled("{{ body | int }}{{ 'x' * id }}", &[]).unwrap();
    let aside = records(&recipe, &[(BODY, text("secret"))]).unwrap_err();
    assert!(aside.reason == Reason::InvalidRow && !aside.message.contains("secret"));
    let huge = [(BODY, text("1")), (ID, Value::Int(90_000_000))];
    assert_eq!(records(&recipe, &huge).unwrap_err().reason, Reason::RowTooLarge);
}
