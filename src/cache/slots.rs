//! A Cluster's hash slots, and what `CLUSTER NODES` says about who holds them.

use std::ops::RangeInclusive;

use super::address::Host;

pub const SLOTS: usize = 16384;

pub fn slot(key: &[u8]) -> u16 {
    let tag = || {
        let after = &key[key.iter().position(|byte| *byte == b'{')? + 1..];
        Some(&after[..after.iter().position(|byte| *byte == b'}')?]).filter(|tag| !tag.is_empty())
    };
    crc16::State::<crc16::XMODEM>::calculate(tag().unwrap_or(key)) % SLOTS as u16
}

/// A hash tag that puts a key into `wanted`.
pub fn tag_for(wanted: u16) -> u32 {
    static TAGS: std::sync::LazyLock<Vec<u32>> = std::sync::LazyLock::new(|| {
        let mut tags = vec![0; SLOTS];
        // These many numbers reach every slot. The lowest wins, and is part of the checkpoint's name.
        (0..120_000)
            .rev()
            .for_each(|tag: u32| tags[usize::from(slot(itoa::Buffer::new().format(tag).as_bytes()))] = tag);
        tags
    });
    TAGS[usize::from(wanted)]
}

#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub id: String,
    /// The address, then the announced host name if there is one. Redirects use either.
    pub names: Vec<String>,
    pub port: u16,
    pub is_myself: bool,
    pub is_primary: bool,
    pub has_failed: bool,
    pub slots: Vec<RangeInclusive<u16>>,
    pub is_migrating: bool,
}

impl Member {
    /// `asked` is the node that answered, which may not know its own address.
    pub fn list(text: &str, asked: &Host) -> Vec<Self> {
        text.lines().filter_map(|line| Self::parse(line, asked)).collect()
    }

    fn parse(line: &str, asked: &Host) -> Option<Self> {
        let fields: Vec<_> = line.split_whitespace().collect();
        let ([id, place, flags, _, _, _, _, _], slots) = fields.split_first_chunk()?;
        let (address, port) = place.split(['@', ',']).next()?.rsplit_once(':')?;
        let has = |flag| flags.split(',').any(|it| it == flag);
        let names = [if address.is_empty() { &asked.0 } else { address }].into_iter().chain(place.split(',').nth(1));
        let range = |text: &&str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok().filter(|last| usize::from(*last) < SLOTS)?)
        };
        Some(Self {
            id: id.to_string(),
            names: names.filter(|name| !name.is_empty()).map(String::from).collect(),
            port: port.parse().ok().filter(|_| !has("handshake") && !has("noaddr"))?,
            is_myself: has("myself"),
            is_primary: has("master"),
            has_failed: has("fail"),
            slots: slots.iter().filter_map(range).collect(),
            is_migrating: slots.iter().any(|text| text.starts_with('[')),
        })
    }

    /// Whether keys may live on it. A primary without slots may be receiving its first.
    pub fn holds_keys(&self) -> bool {
        self.is_primary && !(self.has_failed && self.slots.is_empty())
    }

    pub fn host(&self) -> Host {
        (self.names.first().cloned().unwrap_or_default(), self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_those_of_the_cluster_specification() {
        assert_eq!(slot(b"123456789"), 0x31c3);
        assert_eq!(slot(b"a{123456789}{b}"), 0x31c3);
        assert_ne!(slot(b"{}{123456789}"), 0x31c3);
        assert!((0..SLOTS as u16).all(|wanted| slot(tag_for(wanted).to_string().as_bytes()) == wanted));
    }

    #[test]
    fn members_are_read_with_their_names_slots_and_migrations() {
        let text = "a :7000@17000,,shard-id=x myself,master - 0 0 1 connected 0-5 9 [7->-b]\n\
                    b 10.0.0.2:7001@17001,two.example slave a 0 0 1 connected\n\
                    c :0@0 master,fail,noaddr - 0 0 1 disconnected\n";
        let members = Member::list(text, &("seed".into(), 7000));
        assert_eq!(
            members.iter().map(Member::host).collect::<Vec<_>>(),
            [("seed".into(), 7000), ("10.0.0.2".into(), 7001)]
        );
        assert_eq!(members[1].names, ["10.0.0.2", "two.example"]);
        assert_eq!((&members[0].slots, members[0].is_migrating), (&vec![0..=5, 9..=9], true));
        assert!(!members[1].holds_keys());
    }
}
