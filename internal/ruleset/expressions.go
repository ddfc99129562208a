//go:build linux

package ruleset

import (
	"strings"

	"golang.org/x/sys/unix"
)

// compilers return nil for a form of their expression that the walk does not know.
var compilers = map[string]func(*table, attributes) step{
	"immediate": immediate, "cmp": compare, "range": inRange, "bitwise": bitwise, "lookup": lookup, "dynset": dynset,
	"payload": payload, "exthdr": extensionHeader, "meta": meta, "ct": conntrack, "fib": fib,
	"match": xtMatch, "target": xtTarget,
}

// effectless has the expressions that only load a register.
var effectless = setOf("byteorder hash rt socket xfrm")

func setOf(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

func compile(t *table, name string, a attributes) step {
	if compiler := compilers[name]; compiler != nil && a.whole() {
		if s := compiler(t, a); s != nil {
			return s
		}
	}
	switch {
	case effectless[name]:
		return opaque
	case name == "notrack":
		return notrack
	case name == "match", name == "target":
		name = a.text(unix.NFTA_MATCH_NAME)
	case name == "objref":
		name = "name " + a.text(unix.NFTA_OBJREF_IMM_NAME)
	case name == "payload", name == "meta", name == "ct":
		name += " set"
	}
	return needsKernel(name)
}

func immediate(t *table, a attributes) step {
	register := a.number(unix.NFTA_IMMEDIATE_DREG)
	if register == unix.NFT_REG_VERDICT {
		verdicts := []verdict{parseVerdict(t, a.get(unix.NFTA_IMMEDIATE_DATA).get(unix.NFTA_DATA_VERDICT))}
		return func(r *run) { r.verdicts = verdicts }
	}
	value := a.data(unix.NFTA_IMMEDIATE_DATA)
	to, ok := spanOf(register, len(value))
	if !ok {
		return nil
	}
	return func(r *run) { r.target(to).set(value) }
}

var comparisons = map[uint32]struct {
	test     func(bits, []byte) truth
	inverted bool
}{
	unix.NFT_CMP_EQ: {bits.equals, false}, unix.NFT_CMP_NEQ: {bits.equals, true},
	unix.NFT_CMP_GTE: {bits.atLeast, false}, unix.NFT_CMP_LT: {bits.atLeast, true},
	unix.NFT_CMP_LTE: {bits.atMost, false}, unix.NFT_CMP_GT: {bits.atMost, true},
}

func compare(_ *table, a attributes) step {
	value := a.data(unix.NFTA_CMP_DATA)
	from, ok := spanOf(a.number(unix.NFTA_CMP_SREG), len(value))
	c, known := comparisons[a.number(unix.NFTA_CMP_OP)]
	if !ok || !known || !a.within(unix.NFTA_CMP_DATA) {
		return nil
	}
	equal := a.number(unix.NFTA_CMP_OP) == unix.NFT_CMP_EQ
	return func(r *run) {
		r.require(c.test(r.at(from), value).invertedIf(c.inverted))
		if equal {
			r.suspectEqual(from, value)
		}
	}
}

func inRange(_ *table, a attributes) step {
	first, last := a.data(unix.NFTA_RANGE_FROM_DATA), a.data(unix.NFTA_RANGE_TO_DATA)
	from, ok := spanOf(a.number(unix.NFTA_RANGE_SREG), len(first))
	op := a.number(unix.NFTA_RANGE_OP)
	if !ok || len(last) != len(first) || op > unix.NFT_RANGE_NEQ || !a.within(unix.NFTA_RANGE_TO_DATA) {
		return nil
	}
	return func(r *run) { r.require(r.at(from).within(first, last).invertedIf(op == unix.NFT_RANGE_NEQ)) }
}

func bitwise(_ *table, a attributes) step {
	mask, xor := a.data(unix.NFTA_BITWISE_MASK), a.data(unix.NFTA_BITWISE_XOR)
	from, fromOK := spanOf(a.number(unix.NFTA_BITWISE_SREG), len(mask))
	to, toOK := spanOf(a.number(unix.NFTA_BITWISE_DREG), len(mask))
	if !fromOK || !toOK || len(xor) != len(mask) || a.number(bitwiseOperation) != 0 || !a.within(bitwiseOperation) {
		return opaque // a shift, or an operation on two registers
	}
	return func(r *run) {
		in, out := r.at(from), r.at(to)
		for i := range mask {
			b := word{uint32(in.least[i]), uint32(in.most[i])}.masked(uint32(mask[i]), uint32(xor[i]))
			out.least[i], out.most[i] = byte(b.least), byte(b.most)
		}
		r.at(span{to.from + to.size, padded(to.size) - to.size}).set(nil)
		r.maskPeer(from, to, mask, xor)
	}
}

// dynset only notes that the set changes without an announcement.
func dynset(t *table, a attributes) step {
	if s := t.sets[a.text(unix.NFTA_DYNSET_SET_NAME)]; s != nil {
		s.changing = true
	}
	return nil
}

func lookup(t *table, a attributes) step {
	name := a.text(unix.NFTA_LOOKUP_SET)
	s, flags := t.sets[name], a.number(unix.NFTA_LOOKUP_FLAGS)
	if s == nil || flags&^unix.NFT_LOOKUP_F_INV != 0 || !a.within(unix.NFTA_LOOKUP_FLAGS) {
		return nil
	}
	key, ok := spanOf(a.number(unix.NFTA_LOOKUP_SREG), s.keySize)
	maps := a.has(unix.NFTA_LOOKUP_DREG)
	to, loads := spanOf(a.number(unix.NFTA_LOOKUP_DREG), s.dataSize)
	if !ok {
		return nil
	}
	return func(r *run) {
		if s.changing {
			r.fault = "reads the set " + name + ", which rules change"
			return
		}
		hits, found := s.find(r.at(key))
		if flags == 0 && !maps {
			r.suspectMembers(key, s)
		}
		for _, e := range hits {
			if e.stateful {
				r.require(found)
				r.fault = "reads the set " + name + ", whose elements count or limit"
				return
			}
		}
		r.require(found.invertedIf(flags != 0))
		switch {
		case !maps || found == no:
		case !loads:
			r.verdicts = verdictsOf(hits)
		case len(hits) == 1:
			r.target(to).set(hits[0].data)
		default:
			r.loadUnknown(to)
		}
	}
}

func verdictsOf(elements []*element) (verdicts []verdict) {
	seen := map[verdict]bool{}
	for _, e := range elements {
		if !seen[e.verdict] {
			seen[e.verdict] = true
			verdicts = append(verdicts, e.verdict)
		}
	}
	return verdicts
}
