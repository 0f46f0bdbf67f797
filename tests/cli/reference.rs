//! The schemas, completions and manual agree with the binary.

use std::process::Command;

use icesync_testkit::Output;

async fn icesync(arguments: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_icesync"));
    command.args(arguments);
    Output::of(command).await.exits(0).stdout
}

fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[tokio::test]
async fn the_published_schemas_are_current() {
    for name in ["job", "spec", "config"] {
        let is_current = icesync(&["schema", name]).await == read(&format!("docs/schemas/{name}.json"));
        assert!(is_current, "run: target/debug/icesync schema {name} > docs/schemas/{name}.json");
    }
}

#[tokio::test]
async fn the_manual_and_the_completions_have_every_command_and_flag() {
    let (help, manual, completions) =
        (icesync(&["-h"]).await, read("docs/cli.md"), icesync(&["completions", "fish"]).await);
    let listed = help.split("\n\n").find_map(|part| part.strip_prefix("Commands:\n")).unwrap().lines();
    let names: Vec<_> = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert!(names.contains(&"verify"), "{names:?}");
    for name in names.into_iter().filter(|name| !["", "help"].contains(name)) {
        assert!(manual.contains(&format!("`{name}")) && completions.contains(name), "{name}");
        for flag in icesync(&[name, "-h"]).await.split([' ', '\n', ',', '.', ';']).filter(|word| word.starts_with("--"))
        {
            assert!(manual.contains(flag), "docs/cli.md lacks `{name} {flag}`");
        }
    }
}
