//go:build linux

package ruleset

import (
	"encoding/binary"
	"iter"

	"golang.org/x/sys/unix"
)

// The attributes and flags that package unix lacks.
const (
	hookDevices      = 4
	devicePrefix     = 2
	inetIngress      = 5
	netdevEgress     = 1
	bitwiseOperation = 6
	setDescConcat    = 2
	setFieldLength   = 1
	elementKeyEnd    = 10
	elementExprs     = 11
	elementCatchAll  = 2
	tableOwned       = 2
	tablePersists    = 4
)

var native = binary.NativeEndian

// attributes is a run of netlink attributes. Its methods allocate nothing, as a large
// ruleset has a million of them.
type attributes []byte

// cut returns the first attribute. It fails at the end, and where a length is wrong.
func (a attributes) cut() (kind uint16, value, rest attributes, ok bool) {
	if len(a) < unix.SizeofNlAttr {
		return 0, nil, nil, false
	}
	size := int(native.Uint16(a))
	if size < unix.SizeofNlAttr || size > len(a) {
		return 0, nil, nil, false
	}
	kind = native.Uint16(a[2:]) &^ (unix.NLA_F_NESTED | unix.NLA_F_NET_BYTEORDER)
	return kind, a[unix.SizeofNlAttr:size:size], a[min(padded(size), len(a)):], true
}

func padded(size int) int { return (size + 3) &^ 3 }

func (a attributes) all() iter.Seq2[uint16, attributes] {
	return func(yield func(uint16, attributes) bool) {
		for {
			kind, value, rest, ok := a.cut()
			if !ok || !yield(kind, value) {
				return
			}
			a = rest
		}
	}
}

// whole reports that all would leave nothing out.
func (a attributes) whole() bool {
	for len(a) > 0 {
		_, _, rest, ok := a.cut()
		if !ok {
			return false
		}
		a = rest
	}
	return true
}

// within reports that no attribute is of a later kind than last. A later kernel's
// attribute could change what an expression means.
func (a attributes) within(last uint16) bool {
	for kind := range a.all() {
		if kind > last {
			return false
		}
	}
	return a.whole()
}

// get returns nil if there is none.
func (a attributes) get(want uint16) attributes {
	for kind, value := range a.all() {
		if kind == want {
			return value
		}
	}
	return nil
}

func (a attributes) has(kind uint16) bool { return a.get(kind) != nil }

func (a attributes) text(kind uint16) string { return unix.ByteSliceToString(a.get(kind)) }

// data returns the bytes of a constant.
func (a attributes) data(kind uint16) []byte { return a.get(kind).get(unix.NFTA_DATA_VALUE) }

// number returns 0 if there is none.
func (a attributes) number(kind uint16) uint32 { return uint32(a.long(kind)) }

func (a attributes) long(kind uint16) (n uint64) {
	for _, b := range a.get(kind) {
		n = n<<8 | uint64(b)
	}
	return n
}
