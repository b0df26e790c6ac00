//! The history of all firewalls, so that a test cannot miss a state between two polls.

/// What can happen to a firewall.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transition {
    /// Written as `+`.
    Allocated,
    /// Written as `^`.
    PhonedHome,
    /// Written as `-`.
    Freed,
}

/// One event in a firewall's life.
#[derive(Clone, Debug)]
pub struct HistoryEntry {
    /// What happened.
    pub transition: Transition,
    /// The machine's ID.
    pub machine: String,
    /// The firewall's name.
    pub name: String,
    /// The firewall's tags at that time.
    pub tags: Vec<String>,
}

/// The entries, oldest first.
#[derive(Clone, Debug)]
pub struct History(pub Vec<HistoryEntry>);

impl History {
    /// One [character](Transition) for each entry. A creation followed by a replacement without an outage is
    /// `+^+^-`.
    pub fn order(&self) -> String {
        let sign = |entry: &HistoryEntry| match entry.transition {
            Transition::Allocated => '+',
            Transition::PhonedHome => '^',
            Transition::Freed => '-',
        };
        self.0.iter().map(sign).collect()
    }

    /// The most firewalls that were allocated at one time.
    pub fn most_at_once(&self) -> usize {
        let counts = self.0.iter().scan(0_usize, |count, entry| {
            match entry.transition {
                Transition::Allocated => *count += 1,
                Transition::Freed => *count = count.saturating_sub(1),
                Transition::PhonedHome => {}
            }
            Some(*count)
        });
        counts.max().unwrap_or_default()
    }

    /// How often a free left the shoot without any firewall that had phoned home.
    pub fn outages(&self) -> usize {
        let (mut serving, mut outages) = (Vec::new(), 0);
        for entry in &self.0 {
            match entry.transition {
                Transition::PhonedHome => serving.push(&entry.machine),
                Transition::Freed if serving.contains(&&entry.machine) => {
                    serving.retain(|machine| **machine != entry.machine);
                    outages += usize::from(serving.is_empty());
                }
                Transition::Allocated | Transition::Freed => {}
            }
        }
        outages
    }
}
