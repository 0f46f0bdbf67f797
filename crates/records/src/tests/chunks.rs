use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use icesync_api::Reason;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

const PROSE: &str = include_str!("../../../../LICENSE");

fn recipe(chunking: serde_json::Value, window: Window) -> Recipe {
    Recipe::for_schema(&spec(json!({"chunking": chunking})), &schema(&[]), &BTreeMap::new(), Some(window)).unwrap()
}

fn chunks(chunking: serde_json::Value, window: Window, body: &str) -> Vec<String> {
    documents(&recipe(chunking, window), &[(BODY, text(body)), (TITLE, text("The title"))])
}

fn random_text(rng: &mut StdRng, parts: &[&str], count: usize) -> String {
    (0..count).map(|_| *parts.choose(rng).unwrap()).collect()
}

/// How many bytes the tokenizer is given.
fn tokenized(body: &str) -> usize {
    let seen = Arc::new(AtomicUsize::new(0));
    let counter = seen.clone();
    let count = Arc::new(move |text: &str| {
        counter.fetch_add(text.len(), Relaxed);
        tokens(text)
    });
    chunks(json!({}), Window { count, ..window(254) }, body);
    seen.load(Relaxed)
}

#[test]
fn text_that_fits_is_one_record_and_a_word_more_makes_two() {
    let fits = "word.\n\n".repeat(254);
    assert_eq!(chunks(json!({}), window(254), &fits), [fits.trim()]);
    let two = records(&recipe(json!({}), window(254)), &[(BODY, text(&format!("{fits}word")))]).unwrap();
    assert_eq!(two.iter().map(|record| record.id.as_str()).collect::<Vec<_>>(), ["7", "7#1"]);
    assert_eq!(two[0].metadata, two[1].metadata);
}

#[test]
fn short_text_is_not_tokenized_and_long_text_only_a_few_times() {
    assert_eq!(tokenized(&"word ".repeat(50)), 0);
    for long in [PROSE.repeat(20), "x".repeat(200_000), "word ".repeat(40_000), "東".repeat(70_000)] {
        assert!(tokenized(&long) <= 3 * long.len());
    }
}

#[test]
fn every_chunk_is_within_every_limit_and_no_text_is_lost() {
    let rng = &mut StdRng::seed_from_u64(1);
    let parts = [
        "a",
        "Word",
        "é",
        "東京。",
        "🚲",
        "longerthaneight",
        " ",
        " ",
        ". ",
        "\n",
        "\n\n",
        "# ",
        "```",
        "- ",
        "\u{a0}",
        "\r\n",
        "===",
    ];
    // Joined pieces count more than their sum.
    let uneven = |text: &str| tokens(text) + text.len().pow(2) / 2000;
    for _ in 0..400 {
        let kinds = rng.random_range(1..=parts.len());
        let length = rng.random_range(1..600);
        let body = random_text(rng, &parts[..kinds], length);
        let (unit, limit) = (*["max_tokens", "max_chars"].choose(rng).unwrap(), rng.random_range(4..120));
        let overlap = if rng.random() { 0 } else { rng.random_range(0..limit) };
        let prefix = *["", "P: "].choose(rng).unwrap();
        let format = ["text", "markdown"].choose(rng).unwrap();
        let max_bytes = rng.random_bool(0.3).then(|| rng.random_range(20..300));
        let window = Window { max_tokens: rng.random_range(4..80), max_bytes, count: Arc::new(uneven) };
        let chunking = json!({unit: limit, "overlap": overlap, "prefix": prefix, "format": format});
        let found = chunks(chunking.clone(), window.clone(), &body);
        for chunk in &found {
            let size = if unit == "max_chars" { chunk.chars().count() } else { uneven(chunk) };
            let fits =
                size <= limit && uneven(chunk) <= window.max_tokens && chunk.len() <= max_bytes.unwrap_or(16_384);
            assert!(fits && chunk.trim() == chunk && body.contains(&chunk[prefix.len()..]), "{chunking} {chunk:?}");
        }
        let mut kept = found.iter().flat_map(|chunk| chunk[prefix.len()..].chars()).filter(|c| !c.is_whitespace());
        for wanted in body.chars().filter(|c| !c.is_whitespace()) {
            assert!(if overlap == 0 { kept.next() == Some(wanted) } else { kept.any(|c| c == wanted) }, "{chunking}");
        }
        assert!(overlap > 0 || kept.next().is_none());
    }
}

#[test]
fn a_document_fits_chroma_cloud_however_wide_the_window() {
    let found = chunks(json!({}), window(100_000), &PROSE.repeat(10));
    assert!(found.len() < 12 && found.iter().all(|chunk| chunk.len() <= 16_384));
}

#[test]
fn overlap_repeats_the_last_words_of_the_chunk_before() {
    let body: String = (0..500).map(|n| format!("w{n} ")).collect();
    let found = chunks(json!({"max_tokens": 40, "overlap": 5}), window(254), &body);
    assert!(found.len() > 12);
    for pair in found.windows(2) {
        let [before, after] = [0, 1].map(|n| pair[n].split(' ').collect::<Vec<_>>());
        assert_eq!(before[before.len().saturating_sub(5)..], after[..before.len().min(5)]);
    }
}

#[test]
fn the_prefix_starts_every_chunk_and_may_not_fill_it() {
    let found = chunks(json!({"max_tokens": 5, "prefix": "{{ title }}\n"}), window(254), "One two three. Four five.");
    assert_eq!(found, ["The title\nOne two three.", "The title\nFour five."]);
    let filled = recipe(json!({"max_tokens": 2, "prefix": "{{ title }}: "}), window(254));
    let title = (TITLE, text("The title"));
    assert_eq!(records(&filled, &[title.clone(), (BODY, text("a"))]).unwrap_err().reason, Reason::RowTooLarge);
    assert!(documents(&filled, &[title]).is_empty());
}

#[test]
fn markdown_is_cut_before_headings_and_around_code() {
    let sections = [
        "# One\n\nSome words here.\n\nAnd some more.",
        "Two\n---\n\nShort.\n\nAlso short and sweet.",
        "## Three\n\n```sh\n# remark\n\nls. Then\n```",
    ];
    assert_eq!(chunks(json!({"format": "markdown"}), window(12), &sections.join("\n\n")), sections);
}

#[test]
fn an_added_paragraph_changes_few_chunks_and_chunks_are_mostly_full() {
    let rng = &mut StdRng::seed_from_u64(2);
    let prose: Vec<_> = PROSE.split_inclusive("\n\n").map(str::to_owned).collect();
    let even: Vec<_> =
        (0..150).map(|n| format!("Paragraph {n:03} says the same. So does this sentence of it.\n\n")).collect();
    let unbroken: Vec<_> = (0..60).map(|_| random_text(rng, &["東", "京", "都", "市", "区"], 80)).collect();
    let added = "A new paragraph, which was not there before, now stands at this place in the text.\n\n";
    for (paragraphs, overlap) in [(&prose, 0), (&prose, 10), (&even, 0), (&unbroken, 0)] {
        let split = |body: &str| chunks(json!({"overlap": overlap}), window(80), body);
        let before = split(&paragraphs.concat());
        let fullness = before.iter().map(|chunk| tokens(chunk)).sum::<usize>() * 100 / (before.len() * 80);
        assert!(before.len() > 20 && fullness >= 60, "{} chunks, {fullness}% full", before.len());
        let new_chunks = |place: usize| {
            let after = split(&[&paragraphs[..place].concat(), added, &paragraphs[place..].concat()].concat());
            after.iter().filter(|chunk| !before.contains(chunk)).count()
        };
        let costs: Vec<_> = (0..paragraphs.len()).step_by(paragraphs.len() / 15).map(new_chunks).collect();
        assert!(costs.iter().all(|cost| *cost <= 5) && costs.iter().sum::<usize>() <= 3 * costs.len(), "{costs:?}");
    }
}
