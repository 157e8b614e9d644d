//! The words in the names of keys, tables and columns, so that `userOrders` meets `user_id` and `orders`. Pure.

/// Keys with one of these words are data, whatever rows they name.
const NO_CACHE: [&str; 20] = [
    "session",
    "sess",
    "phpsessid",
    "lock",
    "locked",
    "mutex",
    "redlock",
    "semaphore",
    "queue",
    "ratelimit",
    "throttle",
    "csrf",
    "nonce",
    "otp",
    "idempotency",
    "transient",
    "celery",
    "bull",
    "sidekiq",
    "resque",
];
/// These say nothing of what a key holds.
const FILLERS: [&str; 12] = ["cache", "cached", "app", "by", "for", "of", "id", "pk", "all", "list", "detail", "conj"];

/// In lower case, and in the singular.
pub fn words(text: &str) -> Vec<String> {
    let (mut spaced, mut is_after_lower) = (String::new(), false);
    for character in text.chars() {
        if character.is_uppercase() && is_after_lower {
            spaced.push(' ');
        }
        is_after_lower = character.is_lowercase();
        spaced.push(character);
    }
    spaced.to_lowercase().split(|it: char| !it.is_alphanumeric()).filter(|it| !it.is_empty()).map(singular).collect()
}

/// Not always the dictionary's, but the same for both forms of most words.
fn singular(word: &str) -> String {
    let endings = [
        ("ies", "y"),
        ("sses", "ss"),
        ("xes", "x"),
        ("shes", "sh"),
        ("tches", "tch"),
        ("ss", "ss"),
        ("uses", "us"),
        ("us", "us"),
        ("s", ""),
    ];
    let shorter = |(plural, singular): (&str, &str)| {
        Some(format!("{}{singular}", word.strip_suffix(plural).filter(|it| !it.is_empty())?))
    };
    endings.into_iter().find_map(shorter).unwrap_or_else(|| word.into())
}

/// The words, and each two or three of them run together, as Django names the table `shop_orderitem`.
pub fn with_compounds(words: &[String]) -> Vec<String> {
    (1..=3).flat_map(|length| words.windows(length)).map(<[_]>::concat).collect()
}

pub fn is_no_cache(text: &str) -> bool {
    with_compounds(&words(text)).iter().any(|word| NO_CACHE.contains(&word.as_str()))
}

/// Applications keep these in Redis alone as often as in a table.
pub fn is_often_kept_in_redis(text: &str) -> bool {
    words(text).iter().any(|word| ["cart", "basket", "draft", "token", "counter"].contains(&word.as_str()))
}

/// A version such as `v2` is one too.
pub fn is_filler(word: &str) -> bool {
    FILLERS.contains(&word) || word.trim_start_matches('v').bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_meet_in_any_case_and_number() {
        assert_eq!(
            words("v2:userAddresses/shop_categories.STATUS"),
            ["v2", "user", "address", "shop", "category", "status"]
        );
        assert!(["django.contrib.sessions.cache", "rate_limit:user", "bull:mail"].into_iter().all(is_no_cache));
        assert!(!["block", "stock:unlocked", "possession"].into_iter().any(is_no_cache));
    }
}
