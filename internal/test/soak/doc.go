// Package soak holds only a test: numbered datagrams in both directions, under
// link flaps and neighbour changes, of which every one must be accounted for.
// It is short unless -datagrams says otherwise. See docs/soak.md.
package soak
