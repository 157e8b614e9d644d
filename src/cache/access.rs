//! Which commands the rules need, and whether an ACL or a proxy lets them through.

use std::collections::BTreeSet;

use redis::cmd;

use super::{Cache, Reply, late_writes, scripts, tracking};
use crate::error::Result;
use crate::rules::Rule;

pub(super) fn refusal(command: &str, code: &str) -> String {
    format!(
        "Redis refuses {command} ({code}). Allow it with ACL SETUSER <user> ~unstale:* +{}, or connect to Redis directly if this is a proxy",
        command.to_lowercase()
    )
}

/// Each with arguments that make it well-formed; `K` stands for a key of ours.
fn needs(rule: &Rule) -> Vec<String> {
    let always = ["HGET K f", "HSET K f v", "HDEL K f", "HGETALL K", "PEXPIRE K 1", "SADD K m", "SSCAN K 0"];
    always.iter().chain(rule.kind.redis_commands()).map(|need| need.to_string()).collect()
}

/// One line for each command that is refused, with the remedy. It changes nothing.
pub async fn problems(cache: &Cache, rules: &[Rule]) -> Result<Vec<String>> {
    let key = probe_key(cache);
    let mut problems = BTreeSet::new();
    let tried = [
        ("UNLINK", cmd("UNLINK").arg(&key).take()),
        ("SCAN", cmd("SCAN").arg(0).arg("COUNT").arg(1).take()),
        ("EVAL", scripts::call("return 1", &[key.as_bytes()])),
    ];
    for (name, mut command) in tried {
        if let Reply::Refused(code) = cache.call(&key, &mut command).await? {
            problems.insert(refusal(name, &code));
        }
    }
    for need in rules.iter().flat_map(needs).collect::<BTreeSet<_>>() {
        let words = words(&need, &key);
        if !is_allowed(cache, key.as_bytes(), &words).await? {
            problems.insert(refusal(words[0], "NOPERM"));
        }
    }
    for channel in rules.iter().filter_map(|rule| rule.publish.as_deref()).collect::<BTreeSet<_>>() {
        if !is_allowed(cache, key.as_bytes(), &["PUBLISH", channel, "m"]).await? {
            problems.insert(format!(
                "Redis refuses PUBLISH on {channel}. Allow it with ACL SETUSER <user> +publish &{channel}"
            ));
        }
    }
    Ok(problems.into_iter().collect())
}

/// What the watch for late writes lacks, with the remedy. The daemon runs without it.
pub async fn watch_warning(cache: &Cache) -> Result<Option<String>> {
    let key = probe_key(cache);
    let mut reads = Vec::new();
    for need in late_writes::READS {
        let words = words(need, &key);
        if matches!(cache.call(&key, cmd(words[0]).arg(&words[1..])).await?, Reply::Refused(_)) {
            reads.push(format!("+{} ", words[0].to_lowercase()));
        }
    }
    let tracks = tracking::is_available(cache).await;
    let grants = reads.concat() + &if tracks { String::new() } else { tracking_grant() };
    let harm = match (reads.is_empty(), tracks) {
        (true, true) => return Ok(None),
        (true, false) => {
            "Redis refuses CLIENT TRACKING, so changed keys are polled, and a late write is served for longer"
        }
        (false, _) => "Redis refuses to read changed keys, so they are not watched for late writes",
    };
    Ok(Some(format!("{harm}. Run: ACL SETUSER <user> {}", grants.trim_end())))
}

/// Likewise for the index of `match` rules' keys.
pub async fn index_warning(cache: &Cache) -> Option<String> {
    (!tracking::is_available(cache).await).then(|| {
        format!(
            "Redis refuses CLIENT TRACKING, so each change under a \"match\" rule needs a SCAN. \
             Run: ACL SETUSER <user> {}",
            tracking_grant()
        )
    })
}

fn tracking_grant() -> String {
    format!("+client|tracking +subscribe &{}", tracking::CHANNEL)
}

/// One of our own keys, which holds nothing.
fn probe_key(cache: &Cache) -> String {
    cache.key_on_each_node("probe").pop().unwrap_or_default()
}

fn words<'a>(need: &'a str, key: &'a str) -> Vec<&'a str> {
    need.split(' ').map(|word| if word == "K" { key } else { word }).collect()
}

/// Whether the ACL lets us run `command`, without running it. Before Redis 7 there is no telling, and it says yes.
pub async fn is_allowed(cache: &Cache, near: &[u8], command: &[impl AsRef<[u8]>]) -> Result<bool> {
    let mut call = scripts::call(scripts::IS_ALLOWED, &[]);
    for word in command {
        call.arg(word.as_ref());
    }
    Ok(cache.call(near, &mut call).await?.read() != Some(0))
}
