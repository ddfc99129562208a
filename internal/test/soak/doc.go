// Package soak holds only a test: numbered datagrams in both directions, under
// link flaps, neighbour changes and moves between the paths. Every datagram must
// be accounted for. It is short unless -datagrams says otherwise. docs/soak.md has a result.
//
// Two endpoints on the rings of a veth pair send over IPv4 and then IPv6: batches of 32,
// about 1,024 in flight, 8 to 1,400 checked bytes each. After each 100,000 comes one
// fault, at each end in turn: a link flap, 30 ms of link down, a deleted neighbour, a new
// MAC, a detach from outside, or rp_filter with a routing rule.
//
// It fails if a datagram is corrupt, doubled, has two outcomes, or arrives though reported
// as failed; if Stats disagrees; if the fast path does not resume; if the heap grows by
// 512 KiB, resident memory by 16 MiB, or descriptors or goroutines by over 4; or if
// anything is left after Close. Only what waits in the kernel for a
// next hop may be overtaken, as on a socket.
//
// A missing datagram must show in the receiver's Stats().Dropped, or during its fault in
// rx_otherhost_dropped (the old MAC), Ip6InAddrErrors (an address not yet restored) or the
// sender's tx_dropped. The test avoids three losses that the kernel counts nowhere:
//
//   - A link that goes down discards what waits for a next hop, so a fault starts only
//     when nothing waits.
//   - A veth that goes down frees its receive queue, so the stream towards it pauses. A
//     packet socket loses 2 frames in 2,000 flaps that way.
//   - A detach frees that queue too, unless GRO is on, so it is on.
package soak
