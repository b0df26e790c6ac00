//! Which hardware reservations to try, and in what order.

use crate::api::non_blank;
use crate::metal::Id;

/// A list of up to this many reservations is tried in full. From a longer list, this many are tried in
/// addition to those that the API reports as free.
pub const MAX_SPECULATIVE_TRIES: usize = 3;

/// Splits `spec.hardwareReservationID` into its items.
pub fn parse(list: &str) -> Vec<&str> {
    list.split(',').filter_map(non_blank).collect()
}

/// Shortens a long list. The result has the `free` reservations in the user's order, followed by a few of the
/// others.
///
/// The others are included because the API's list of free reservations can be out of date. `offset` selects
/// them, so that repeated attempts reach every reservation.
pub fn shortlist<'a>(wanted: &[&'a str], free: &[Id], offset: usize) -> Vec<&'a str> {
    // An item that is not a UUID, such as `next-available`, is always passed to the API.
    let is_promising = |item: &&str| item.parse().map_or(true, |id| free.contains(&id));
    let (mut chosen, rest): (Vec<&str>, Vec<&str>) = wanted.iter().copied().partition(is_promising);
    let start = offset.checked_rem(rest.len()).unwrap_or_default();
    chosen.extend(rest.iter().cycle().skip(start).take(MAX_SPECULATIVE_TRIES.min(rest.len())));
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
    fn free_reservations_come_first_and_the_others_are_tried_in_rotation() {
        let ids: Vec<_> = (0..6).map(|number| format!("{number:08}-0000-4000-8000-000000000000")).collect();
        let wanted: Vec<_> = ids.iter().map(String::as_str).chain(["next-available"]).collect();
        let free = [ids[4].parse().unwrap(), ids[2].parse().unwrap()];
        let positions = |offset| -> Vec<_> {
            shortlist(&wanted, &free, offset)
                .iter()
                .map(|id| wanted.iter().position(|item| item == id).unwrap())
                .collect()
        };
        assert_eq!(positions(0), [2, 4, 6, 0, 1, 3]);
        assert_eq!(positions(7), [2, 4, 6, 5, 0, 1]);
    }
}
