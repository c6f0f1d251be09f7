use std::collections::BTreeMap;

use fastrand::Rng;
use turbovec_model::{Bm25, Language, Terms};
use turbovec_text::*;

use crate::corpus::{self, Counts, bitmap, bytes_of, open, terms_of};

fn all_terms(index: &Index, budget: u64) -> Result<Vec<Terms>, Damaged> {
    let mut rows = Vec::new();
    while rows.len() < index.rows() as usize {
        rows.extend(index.terms_from(rows.len() as u32, budget, |_| Ok::<_, Damaged>(true))?);
    }
    Ok(rows)
}

fn merged(sources: &[Source], rows: usize) -> Result<Vec<u8>, Damaged> {
    let mut bytes = Vec::new();
    let append = |more: &[u8]| {
        bytes.extend(more);
        Ok(())
    };
    merge(sources, rows as u32, append).map(|()| bytes)
}

#[test]
fn an_index_gives_back_the_terms_of_the_rows_that_are_wanted() {
    let mut rng = Rng::with_seed(1);
    for count in [0, 1, 127, 128, 129, 256, 3_000] {
        let mut documents = corpus::documents(&mut rng, count, 20);
        documents.iter_mut().for_each(|counts| _ = counts.insert("everywhere".into(), 1));
        let (index, expected) =
            (open(bytes_of(&documents)), documents.iter().map(terms_of).collect::<Vec<_>>());
        assert_eq!(all_terms(&index, 5_000).unwrap(), expected);
        let odd = index.terms_from(0, u64::MAX, |row| Ok::<_, Damaged>(row % 2 == 1)).unwrap();
        assert!(odd.iter().enumerate().all(|(row, terms)| if row % 2 == 1 {
            *terms == expected[row]
        } else {
            terms.is_empty()
        }));
    }
}

#[test]
fn a_merge_writes_the_bytes_that_building_would() {
    let mut rng = Rng::with_seed(2);
    for (round, most) in [0, 3, 50, 300, 300, 2_000, 2_000, 30_000].into_iter().enumerate() {
        let sources: Vec<Vec<Counts>> =
            (0..4).map(|source| corpus::documents(&mut rng, most >> source, 20)).collect();
        let mut kept: Vec<(usize, usize)> =
            (0..4).flat_map(|source| (0..most >> source).map(move |row| (source, row))).collect();
        kept.retain(|_| rng.usize(..5) > 0);
        if round % 2 == 0 {
            rng.shuffle(&mut kept);
        }
        let mut numbers: Vec<Vec<u32>> = sources.iter().map(|rows| vec![DROPPED; rows.len()]).collect();
        (0..).zip(&kept).for_each(|(number, &(source, row))| numbers[source][row] = number);
        let indexes: Vec<Index> = sources.iter().map(|rows| open(bytes_of(rows))).collect();
        let parts: Vec<_> =
            indexes.iter().zip(&numbers).map(|(index, numbers)| Source { index, numbers }).collect();
        let expected: Vec<Counts> = kept.iter().map(|&(source, row)| sources[source][row].clone()).collect();
        assert!(merged(&parts, kept.len()).unwrap() == bytes_of(&expected), "round {round}");
    }
}

#[test]
fn statistics_and_vocabulary_cover_the_live_rows_at_every_moment() {
    let mut rng = Rng::with_seed(3);
    let documents = corpus::documents(&mut rng, 3_000, 12);
    let (index, mut order) = (open(bytes_of(&documents)), (0..3_000).collect::<Vec<u32>>());
    rng.shuffle(&mut order);
    let mut moments = vec![(vec![false; 3_000], Removed::default())];
    while !order.is_empty() {
        let (mut dead, mut removed) = moments[moments.len() - 1].clone();
        for row in order.split_off(order.len().saturating_sub([1, 1, 2, 5, 33, 70][rng.usize(..6)])) {
            dead[row as usize] = true;
            removed.add(&index, row).unwrap();
        }
        moments.push((dead, removed));
        // An older moment too, as a query that began earlier would ask.
        for (dead, removed) in [&moments[moments.len() - 1], &moments[rng.usize(..moments.len())]] {
            let live = || documents.iter().zip(dead).filter(|(_, dead)| !**dead).map(|(counts, _)| counts);
            let (terms, part) =
                (corpus::query(&mut rng), Live { index: &index, dead: &bitmap(dead), removed });
            assert_eq!(
                statistics(&[part, part], &terms).unwrap(),
                corpus::count(live().chain(live()), &terms)
            );
            if rng.usize(..10) == 0 {
                let mut expected = BTreeMap::<String, u64>::new();
                live()
                    .flat_map(Counts::keys)
                    .for_each(|term| *expected.entry(term.clone()).or_default() += 2);
                let after = if rng.bool() { corpus::word(&mut rng) } else { String::new() };
                let expected: Vec<_> =
                    expected.into_iter().filter(|(term, _)| *term > after).take(300).collect();
                assert_eq!(vocabulary(&[part, part], &after, 300).unwrap(), expected);
            }
        }
    }
}

#[test]
fn a_flipped_byte_is_reported_and_never_changes_an_answer() {
    let mut rng = Rng::with_seed(4);
    let documents = corpus::documents(&mut rng, 2_000, 20);
    let (bytes, terms) = (bytes_of(&documents), ["longsharedprefix1".into(), "w3".into()]);
    let query = Query::new(&terms, &corpus::count(documents.iter(), &terms), Bm25::default()).unwrap();
    let ask = |index: &Index| {
        search(&query, &[Part { index, excluded: &[] }], SearchRequest { k: 20, ..SearchRequest::default() })
    };
    let (expected, numbers) = (ask(&open(bytes.clone())).unwrap().rows, (0..2_000).collect::<Vec<u32>>());
    let mut unaffected = 0;
    for place in (0..bytes.len()).filter(|place| place % 61 == 0 || bytes.len() - place < 120) {
        let mut flipped = bytes.clone();
        flipped[place] ^= 1 << rng.u8(..8);
        let Ok(index) = Index::open(flipped.into(), "the.index".into()) else { continue };
        if let Ok(found) = ask(&index) {
            assert_eq!(found.rows, expected);
            unaffected += 1;
        }
        let error = merged(&[Source { index: &index, numbers: &numbers }], 2_000).unwrap_err();
        assert!(error.to_string().starts_with("the.index: "));
        assert!(all_terms(&index, u64::MAX).is_err());
    }
    assert!(unaffected > 0, "a search checks only the pages that it reads");
    assert!(Index::open(bytes[1..].to_vec().into(), "cut".into()).is_err());
    assert!(Index::open(bytes[..9].to_vec().into(), "cut".into()).is_err());
}

/// Segments on users' volumes hold these bytes. A change here needs a new format version.
#[test]
fn the_stored_form_stays_as_it_is() {
    let text = |row: usize| format!("{} Straße 東京 connected w{row}", "The cats ".repeat(row % 7));
    let terms: Vec<Terms> = (0..300).map(|row| Analyzer::new(Language::English).terms(&text(row))).collect();
    let bytes = build(terms.iter());
    assert_eq!((bytes.len(), twox_hash::XxHash3_64::oneshot(&bytes)), (3818, 2_122_719_497_979_413_256));
}
