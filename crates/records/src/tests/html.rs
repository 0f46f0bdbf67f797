use super::*;
use crate::html::to_text;

#[test]
fn a_page_is_reduced_to_the_text_that_it_shows() {
    for (html, expected) in [
        ("<!DOCTYPE html><html><head><title>T</title><style>p > a {}</style></head><body>B", "T\n\nB"),
        ("<h1>One</h1>\n<p>Two <b>bo</b>ld\n  <a href='/x?a>b'>link</a>.</p>", "One\n\nTwo bold link."),
        ("<ul><li>a<li>b</ul><table><tr><td>1<td>2<tr><td>3</table>", "a\nb\n\n1 2\n3"),
        ("a<br>b<BR/><br>c", "a\nb\n\nc"),
        ("a<SCRIPT>if (1 < 2) w('</p></scripts>')</Script >b<!-- <p>no --><!-->c", "abc"),
        ("<noscript><p>no</p></noscript><svg/><svg><text>no</text></svg>yes", "yes"),
        ("<pre>fn a() {\n    b\n}</pre>c", "fn a() {\n    b\n}\n\nc"),
        ("&lt;b&gt; &amp;amp; &eacute;&#233;&#xE9;&#150; a&nbsp;b &copy 1", "<b> &amp; ééé– a b © 1"),
        ("AT&T &# &unknown; &é 1 < 2 <3 &#99999999999;", "AT&T &# &unknown; &é 1 < 2 <3 \u{fffd}"),
        ("<p title=it's>a</p><img alt=\"cut", "a"),
        ("é<", "é<"),
    ] {
        assert_eq!(to_text(html), expected);
    }
}

#[test]
fn deep_nesting_is_safe() {
    assert_eq!(to_text(&format!("{}deep", "<div><table><b>".repeat(50_000))), "deep");
}

#[test]
fn each_column_is_reduced_by_itself() {
    let recipe = compile(json!({"text": ["title", "body"], "chunking": {"format": "html"}}), &schema(&[])).unwrap();
    assert_eq!(documents(&recipe, &[(TITLE, text("Title <!--")), (BODY, text("<p>Body"))]), ["Title\n\nBody"]);
    assert!(documents(&recipe, &[(BODY, text("<p> </p><script>a</script>"))]).is_empty());
}
