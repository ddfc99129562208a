//go:build linux

package ruleset

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// registerBytes is the size of nftables' data registers together.
const registerBytes = 64

// step is one expression of a rule.
type step func(*run)

type verdict struct {
	code  int32
	chain *chain // of a jump or a goto
}

func parseVerdict(t *table, a attributes) verdict {
	return verdict{int32(a.number(unix.NFTA_VERDICT_CODE)), t.chains[a.text(unix.NFTA_VERDICT_CHAIN)]}
}

// run is the state of one rule's evaluation.
type run struct {
	*walker
	least, most [registerBytes]byte

	match    truth // whether a datagram gets this far
	vague    bool  // it has read what a narrower flow would tell
	verdicts []verdict
	fault    string // why the kernel has to run the rule

	peer, nextPeer peerBits // as the last step has left them, and as this one does
	// suspects returns prefixes outside which no peer gets this far. It may be nil.
	suspects func() []netip.Prefix
}

var blankRun = func() (r run) {
	r.match = yes
	r.at(span{0, registerBytes}).forget()
	return r
}()

func (r *run) begin(w *walker) {
	*r = blankRun
	r.walker = w
}

func (r *run) require(t truth) { r.match = min(r.match, t) }

// span is a part of the registers.
type span struct{ from, size int }

// spanOf takes the number of a register. It fails for the verdict's.
func spanOf(register uint32, size int) (s span, ok bool) {
	switch {
	case register >= unix.NFT_REG_1 && register <= unix.NFT_REG_4:
		s = span{int(register-unix.NFT_REG_1) * unix.NFT_REG_SIZE, size}
	case register >= unix.NFT_REG32_00 && register <= unix.NFT_REG32_15:
		s = span{int(register-unix.NFT_REG32_00) * unix.NFT_REG32_SIZE, size}
	}
	return s, s.size > 0 && s.size <= registerBytes-s.from
}

func (r *run) at(s span) bits { return bits{r.least[:], r.most[:]}.slice(s.from, s.size) }

// target returns s for a load, which zeroes the rest of its last word.
func (r *run) target(s span) bits {
	r.at(span{s.from, padded(s.size)}).set(nil)
	return r.at(s)
}

// loadUnknown stands for a load of what the flow does not tell. Such a load may also
// end the rule, as one past the datagram's end does.
func (r *run) loadUnknown(s span) {
	r.at(span{s.from, padded(s.size)}).forget()
	r.require(maybe)
}

// opaque stands for an expression without effect whose result is unknown, as is its size.
func opaque(r *run) { r.loadUnknown(span{0, registerBytes}) }

// needsKernel stands for an expression that has an effect, or that is not known to have none.
func needsKernel(name string) step {
	fault := "has `" + name + "`, which has to see each datagram"
	return func(r *run) { r.fault = fault }
}

// certain reports that every datagram of the flow gets to this step.
func (r *run) certain() bool { return r.match == yes && !r.parted }

func (r *run) setMark(mark word) {
	if !r.certain() || r.tied {
		mark = mark.or(r.mark)
	}
	if mark == r.mark {
		return
	}
	r.narrower = r.narrower || r.vague
	r.mark = mark
	if r.flow.MarksRoute && (r.hook == ingress || r.hook == prerouting || r.hook == output) {
		r.fault = "sets a mark, which may give the flow another route"
	}
}

func notrack(r *run) {
	switch {
	case r.looked || r.untracked:
	case r.racing:
		r.fault = "has `notrack` at the priority of conntrack"
	case !r.certain():
		r.fault = "has `notrack` for only some datagrams"
	default:
		r.untracked = true
	}
}
