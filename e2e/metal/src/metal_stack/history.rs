//! All that has happened to firewalls, so that a test misses no state between two looks.

/// What can happen to a firewall.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    /// `+`
    Allocated,
    /// `^`
    PhonedHome,
    /// `-`
    Freed,
}

/// One thing that happened.
#[derive(Clone, Debug)]
pub struct Step {
    /// What it was.
    pub turn: Turn,
    /// The machine's ID.
    pub machine: String,
    /// The firewall's name.
    pub name: String,
    /// The firewall's tags at that time.
    pub tags: Vec<String>,
}

/// Steps, oldest first.
#[derive(Clone, Debug)]
pub struct History(pub Vec<Step>);

impl History {
    /// One [sign](Turn) for each step. A creation and a replacement without an outage are `+^+^-`.
    pub fn order(&self) -> String {
        let sign = |step: &Step| match step.turn {
            Turn::Allocated => '+',
            Turn::PhonedHome => '^',
            Turn::Freed => '-',
        };
        self.0.iter().map(sign).collect()
    }

    /// The most firewalls that were allocated at one time.
    pub fn most_at_once(&self) -> usize {
        let counts = self.0.iter().scan(0_usize, |count, step| {
            match step.turn {
                Turn::Allocated => *count += 1,
                Turn::Freed => *count = count.saturating_sub(1),
                Turn::PhonedHome => {}
            }
            Some(*count)
        });
        counts.max().unwrap_or_default()
    }

    /// How often the last firewall that had phoned home was freed.
    pub fn outages(&self) -> usize {
        let (mut serving, mut outages) = (Vec::new(), 0);
        for step in &self.0 {
            match step.turn {
                Turn::PhonedHome => serving.push(&step.machine),
                Turn::Freed if serving.contains(&&step.machine) => {
                    serving.retain(|machine| **machine != step.machine);
                    outages += usize::from(serving.is_empty());
                }
                Turn::Allocated | Turn::Freed => {}
            }
        }
        outages
    }
}
