// Package connect keeps, for each peer of one UDP socket, the route, the next
// hop, the MTU and a preformatted header, and follows the host as they change.
// Most programs want package dgram.
//
// A table asks for each new peer's route. From 32 peers on, it keeps one path for each
// block of addresses that no route, rule, IPsec policy, address label, path MTU or
// redirect divides. Peers on the link, the flows of a multipath route, and all peers of a
// host with over 131,072 prefixes take an entry each, of 16,384.
//
// AF_XDP traffic does not refresh neighbour entries, so the kernel is made to confirm the
// stale ones, except those that an operator set.
package connect
