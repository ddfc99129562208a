// Package soak holds only a test: numbered datagrams in both directions, under
// link flaps, neighbour changes and moves between the paths. Every datagram must
// be accounted for. It is short unless -datagrams says otherwise. See docs/soak.md.
package soak
