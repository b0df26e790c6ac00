//! Which hardware reservations to try, and in what order.

use crate::api::given;
use crate::metal::Id;

/// Up to this many are simply tried. Of a longer list, this many are tried beside those that seem free.
pub const BLIND_TRIES: usize = 3;

/// The items of `spec.hardwareReservationID`.
pub fn parse(list: &str) -> Vec<&str> {
    list.split(',').filter_map(given).collect()
}

/// Shortens a long list to those that seem `free`, in the user's order, and then a few of the rest.
///
/// The API's list of free ones can be out of date. `turn` picks the few, so that repeated attempts
/// reach every reservation.
pub fn shortlist<'a>(wanted: &[&'a str], free: &[Id], turn: usize) -> Vec<&'a str> {
    // What is no UUID, such as `next-available`, is for the API to judge.
    let is_promising = |item: &&str| item.parse().map_or(true, |id| free.contains(&id));
    let (mut chosen, rest): (Vec<&str>, Vec<&str>) = wanted.iter().copied().partition(is_promising);
    let start = turn.checked_rem(rest.len()).unwrap_or_default();
    chosen.extend(rest.iter().cycle().skip(start).take(BLIND_TRIES.min(rest.len())));
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blanks_and_empty_items_are_dropped() {
        assert_eq!(parse(" a, b,,\nnext-available ,"), ["a", "b", "next-available"]);
    }

    #[test]
    fn the_free_ones_come_first_and_the_rest_take_turns() {
        let ids: Vec<_> = (0..6).map(|number| format!("{number:08}-0000-4000-8000-000000000000")).collect();
        let wanted: Vec<_> = ids.iter().map(String::as_str).chain(["next-available"]).collect();
        let free = [ids[4].parse().unwrap(), ids[2].parse().unwrap()];
        let positions = |turn| -> Vec<_> {
            shortlist(&wanted, &free, turn)
                .iter()
                .map(|id| wanted.iter().position(|item| item == id).unwrap())
                .collect()
        };
        assert_eq!(positions(0), [2, 4, 6, 0, 1, 3]);
        assert_eq!(positions(7), [2, 4, 6, 5, 0, 1]);
    }
}
