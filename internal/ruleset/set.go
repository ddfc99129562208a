//go:build linux

package ruleset

import (
	"bytes"
	"cmp"
	"slices"

	"golang.org/x/sys/unix"
)

// set is a set or a map.
type set struct {
	keySize, dataSize int
	fields            []span // of a key, if its parts have ranges of their own
	intervals         bool
	changing          bool // rules add to it, which nothing announces
	expiring          bool // nor does anything announce the end of an element

	elements []*element // in the order of their keys
	catchAll *element
}

type element struct {
	key, last []byte // last is nil for a single key
	// closes says that key is the first past an interval. Such a set's intervals reach
	// from each element up to the next.
	closes   bool
	stateful bool
	data     []byte
	verdict  verdict
}

func newSet(a attributes) *set {
	flags := a.number(unix.NFTA_SET_FLAGS)
	s := &set{
		keySize: int(uint16(a.number(unix.NFTA_SET_KEY_LEN))), dataSize: int(uint16(a.number(unix.NFTA_SET_DATA_LEN))),
		intervals: flags&unix.NFT_SET_INTERVAL != 0, changing: flags&unix.NFT_SET_EVAL != 0, expiring: flags&unix.NFT_SET_TIMEOUT != 0,
	}
	at := 0
	for _, field := range a.get(unix.NFTA_SET_DESC).get(setDescConcat).all() {
		size := int(uint16(field.number(setFieldLength)))
		s.fields = append(s.fields, span{at, size})
		at += padded(size)
	}
	if len(s.fields) < 2 || at != s.keySize {
		s.fields = nil
	}
	return s
}

// add reports whether the elements made sense.
func (s *set) add(t *table, list attributes) bool {
	for _, a := range list.all() {
		flags := a.number(unix.NFTA_SET_ELEM_FLAGS)
		e := &element{
			key: a.data(unix.NFTA_SET_ELEM_KEY), last: a.data(elementKeyEnd), data: a.data(unix.NFTA_SET_ELEM_DATA),
			closes:   flags&unix.NFT_SET_ELEM_INTERVAL_END != 0,
			stateful: a.has(unix.NFTA_SET_ELEM_EXPR) || a.has(elementExprs),
			verdict:  parseVerdict(t, a.get(unix.NFTA_SET_ELEM_DATA).get(unix.NFTA_DATA_VERDICT)),
		}
		switch {
		case flags&elementCatchAll != 0:
			s.catchAll = e
		case len(e.key) != s.keySize || e.last != nil && (len(e.last) != s.keySize || s.fields == nil):
			return false
		default:
			s.elements = append(s.elements, e)
		}
	}
	return list.whole()
}

// index follows the last add.
func (s *set) index() {
	slices.SortFunc(s.elements, func(a, b *element) int {
		return cmp.Or(bytes.Compare(a.key, b.key), cmp.Compare(truthOf(b.closes), truthOf(a.closes)))
	})
}

// find returns the elements that key may hit, and whether it hits one.
func (s *set) find(key bits) (hits []*element, found truth) {
	from, to := 0, len(s.elements)
	if !s.intervals || s.fields == nil {
		from, to = max(s.countUpTo(key.least)-1, 0), s.countUpTo(key.most)
	}
	for i := from; i < to; i++ {
		if t := s.covers(i, key); t != no {
			hits = append(hits, s.elements[i])
			found = max(found, t)
		}
	}
	if s.expiring {
		found = min(found, maybe)
	}
	if s.catchAll != nil && found != yes {
		hits = append(hits, s.catchAll)
		found = max(maybe, truthOf(!s.expiring))
	}
	return hits, found
}

// countUpTo counts the elements whose keys are not past key.
func (s *set) countUpTo(key []byte) int {
	n, _ := slices.BinarySearchFunc(s.elements, key, func(e *element, key []byte) int { return cmp.Or(bytes.Compare(e.key, key), -1) })
	return n
}

func (s *set) covers(i int, key bits) truth {
	switch e := s.elements[i]; {
	case e.closes:
		return no
	case e.last != nil:
		t := yes
		for _, f := range s.fields {
			t = min(t, key.slice(f.from, f.size).within(e.key[f.from:][:f.size], e.last[f.from:][:f.size]))
		}
		return t
	case !s.intervals || s.fields != nil:
		return key.equals(e.key)
	case i+1 < len(s.elements):
		return min(key.atLeast(e.key), key.atLeast(s.elements[i+1].key).not())
	default:
		return key.atLeast(e.key)
	}
}
