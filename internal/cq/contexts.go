package cq

import (
	"cmp"
	"slices"
)

// Contexts keeps the caller's word for each datagram that may yet get an Entry. It has
// one user at a time, and the zero value is empty.
type Contexts struct {
	list []noted // in order of seq
}

type noted struct{ seq, context uint64 }

// Note precedes the acceptance of a datagram, which can complete at once. oldest
// returns the lowest seq that is still without its outcome.
func (c *Contexts) Note(seq, context uint64, oldest func() uint64) {
	if len(c.list) == cap(c.list) {
		i, _ := c.find(oldest())
		// Room for as many again keeps the copying linear.
		c.list = slices.Grow(slices.Delete(c.list, 0, i), max(len(c.list)-i, 64))
	}
	c.list = append(c.list, noted{seq, context})
}

// Undo follows the Note of a datagram that was not accepted after all.
func (c *Contexts) Undo() { c.list = c.list[:len(c.list)-1] }

// Of returns what was noted for a seq, or 0.
func (c *Contexts) Of(seq uint64) uint64 {
	if i, found := c.find(seq); found {
		return c.list[i].context
	}
	return 0
}

func (c *Contexts) find(seq uint64) (int, bool) {
	return slices.BinarySearchFunc(c.list, seq, func(n noted, seq uint64) int { return cmp.Compare(n.seq, seq) })
}
