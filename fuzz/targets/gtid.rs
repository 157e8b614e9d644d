//! GTID sets. An input is two of them with a `|` between.

#![no_main]

use unstale::model::GtidSet;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (one, other) = input.split_once('|').unwrap_or((input, ""));
    let (Ok(one), Ok(other)) = (one.parse::<GtidSet>(), other.parse::<GtidSet>()) else { return };
    let both = union(&one, &other);
    for set in [&one, &other, &both] {
        check_form(set);
        assert!(set.includes(set));
        assert_eq!(union(&both, set), both);
    }
    assert_eq!(union(&other, &one), both);
    if one.includes(&other) {
        assert_eq!(both, one);
    }
    // In MariaDB two servers can give the same number, and then neither set includes the other.
    if both.suits(false) {
        assert!(both.includes(&one) && both.includes(&other));
        assert_eq!(one.includes(&other), both == one);
    }
    // Whatever is wrong with a range shows at an end of one.
    for (source, ranges) in [&one, &other, &both].into_iter().flat_map(GtidSet::ranges) {
        for number in ranges.iter().flat_map(|&(first, last)| [first.saturating_sub(1), first, last, last + 1]) {
            let has = |set: &GtidSet| {
                let own = set.ranges().filter(|(own, _)| *own == source).flat_map(|(_, ranges)| ranges);
                own.copied().any(|(first, last)| (first..=last).contains(&number))
            };
            assert_eq!(has(&both), has(&one) || has(&other));
        }
    }
});

fn union(one: &GtidSet, other: &GtidSet) -> GtidSet {
    let mut both = one.clone();
    both.add_all(other);
    both
}

fn check_form(set: &GtidSet) {
    let text = set.to_string();
    assert_eq!(text.parse().as_ref(), Ok(set));
    // MariaDB is sent the text inside an SQL string.
    assert!(!text.contains(['\'', '\\']));
    for (_, ranges) in set.ranges() {
        assert!(!ranges.is_empty() && ranges.iter().all(|(first, last)| first <= last));
        assert!(ranges.windows(2).all(|pair| pair[0].1 + 1 < pair[1].0));
    }
}
