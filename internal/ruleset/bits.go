//go:build linux

package ruleset

import "bytes"

// truth is the result of a test.
type truth uint8

const (
	no truth = iota
	maybe
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

func (t truth) not() truth { return yes - t }

func (t truth) invertedIf(b bool) truth {
	if b {
		return t.not()
	}
	return t
}

// bits is a string of bytes that is known in part, as the least and the most that it can
// be. A bit is known where the two agree.
type bits struct{ least, most []byte }

func (b bits) slice(from, size int) bits { return bits{b.least[from:][:size], b.most[from:][:size]} }

func (b bits) known() bool { return bytes.Equal(b.least, b.most) }

// set pads value with zeros.
func (b bits) set(value []byte) {
	clear(b.least[copy(b.least, value):])
	copy(b.most, b.least)
}

func (b bits) setNumber(n uint32) {
	var word [4]byte
	native.PutUint32(word[:], n)
	b.set(word[:])
}

func (b bits) forget() {
	for i := range b.least {
		b.least[i], b.most[i] = 0, 0xff
	}
}

// equals takes a value of b's length, as do the other tests.
func (b bits) equals(value []byte) truth {
	for i, v := range value {
		if b.least[i]&^v != 0 || v&^b.most[i] != 0 {
			return no
		}
	}
	return max(maybe, truthOf(b.known()))
}

func (b bits) atLeast(value []byte) truth {
	return between(bytes.Compare(b.least, value) >= 0, bytes.Compare(b.most, value) >= 0)
}

func (b bits) atMost(value []byte) truth {
	return between(bytes.Compare(b.most, value) <= 0, bytes.Compare(b.least, value) <= 0)
}

func (b bits) within(first, last []byte) truth { return min(b.atLeast(first), b.atMost(last)) }

func between(always, sometimes bool) truth {
	if always || !sometimes {
		return truthOf(always)
	}
	return maybe
}

// word is a number that is known in part, as bits are.
type word struct{ least, most uint32 }

func exactly(n uint32) word { return word{n, n} }

func (w word) or(other word) word { return word{w.least & other.least, w.most | other.most} }

// masked returns w&mask ^ xor.
func (w word) masked(mask, xor uint32) word {
	unknown := (w.least ^ w.most) & mask
	value := w.least&mask ^ xor
	return word{value &^ unknown, value | unknown}
}

func (w word) equals(n uint32) truth { return between(w == exactly(n), w.or(exactly(n)) == w) }

func (b bits) word() word { return word{native.Uint32(b.least), native.Uint32(b.most)} }

func (b bits) setWord(w word) {
	native.PutUint32(b.least, w.least)
	native.PutUint32(b.most, w.most)
}
