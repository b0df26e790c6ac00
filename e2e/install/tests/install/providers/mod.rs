//! Scenarios that check one provider's release against that provider's simulator.

mod crit;
mod packet;
mod vsphere;
