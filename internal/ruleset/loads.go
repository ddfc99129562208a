//go:build linux

package ruleset

import (
	"slices"

	"golang.org/x/sys/unix"
)

func payload(_ *table, a attributes) step {
	base, offset := a.number(unix.NFTA_PAYLOAD_BASE), int(uint16(a.number(unix.NFTA_PAYLOAD_OFFSET)))
	to, ok := spanOf(a.number(unix.NFTA_PAYLOAD_DREG), int(a.number(unix.NFTA_PAYLOAD_LEN)))
	if !ok || !a.within(unix.NFTA_PAYLOAD_LEN) {
		return nil
	}
	inHeaders := base == unix.NFT_PAYLOAD_NETWORK_HEADER || base == unix.NFT_PAYLOAD_TRANSPORT_HEADER
	return func(r *run) {
		all, at := r.headers.bits(), offset
		if base == unix.NFT_PAYLOAD_TRANSPORT_HEADER {
			at += r.headers.udp
		}
		if !inHeaders || at+to.size > len(all.least) {
			r.loadUnknown(to)
			return
		}
		out := r.target(to)
		copy(out.least, all.least[at:])
		copy(out.most, all.most[at:])
		r.vague = r.vague || slices.Contains(r.headers.vague[at:][:to.size], true)
		r.notePeer(at, to)
	}
}

func extensionHeader(_ *table, a attributes) step {
	to, ok := spanOf(a.number(unix.NFTA_EXTHDR_DREG), int(a.number(unix.NFTA_EXTHDR_LEN)))
	if !ok {
		return nil
	}
	absent := []uint32{unix.IPPROTO_HOPOPTS, unix.IPPROTO_ROUTING, unix.IPPROTO_FRAGMENT, unix.IPPROTO_DSTOPTS, unix.IPPROTO_MH}
	if a.number(unix.NFTA_EXTHDR_OP) != unix.NFT_EXTHDR_OP_IPV6 || !slices.Contains(absent, a.number(unix.NFTA_EXTHDR_TYPE)) {
		return opaque
	}
	asksPresence := a.number(unix.NFTA_EXTHDR_FLAGS)&unix.NFT_EXTHDR_F_PRESENT != 0
	return func(r *run) {
		switch {
		case !r.flow.ipv6():
			r.loadUnknown(to)
		case asksPresence:
			r.target(to)
		default:
			r.require(no)
		}
	}
}

func meta(_ *table, a attributes) step {
	key := a.number(unix.NFTA_META_KEY)
	if a.has(unix.NFTA_META_SREG) {
		from, ok := spanOf(a.number(unix.NFTA_META_SREG), 4)
		if !ok || key != unix.NFT_META_MARK {
			return nil
		}
		return func(r *run) { r.setMark(r.at(from).word()) }
	}
	size := 4
	if key == unix.NFT_META_IIFNAME || key == unix.NFT_META_OIFNAME {
		size = unix.IFNAMSIZ
	}
	to, ok := spanOf(a.number(unix.NFTA_META_DREG), size)
	if !ok || !a.within(unix.NFTA_META_SREG) {
		return nil
	}
	return func(r *run) {
		if !r.loadMeta(key, r.at(to)) {
			opaque(r)
		}
	}
}

// loadMeta reports whether the flow tells the value.
func (r *run) loadMeta(key uint32, to bits) bool {
	family, etherType := byte(unix.NFPROTO_IPV4), []byte{0x08, 0x00}
	if r.flow.ipv6() {
		family, etherType = unix.NFPROTO_IPV6, []byte{0x86, 0xdd}
	}
	switch key {
	case unix.NFT_META_MARK:
		to.setWord(r.mark)
	case unix.NFT_META_L4PROTO:
		to.set([]byte{unix.IPPROTO_UDP})
	case unix.NFT_META_NFPROTO:
		to.set([]byte{family})
		return r.hook != ingress && r.hook != egress
	case unix.NFT_META_PROTOCOL:
		to.set(etherType)
		return r.hook != output // where the kernel has yet to set it
	case unix.NFT_META_IIF, unix.NFT_META_OIF, unix.NFT_META_IIFNAME, unix.NFT_META_OIFNAME:
		return r.loadLink(key, to)
	default:
		return false
	}
	return true
}

func (r *run) loadLink(key uint32, to bits) bool {
	switch incoming := key == unix.NFT_META_IIF || key == unix.NFT_META_IIFNAME; {
	case incoming != r.flow.Inbound:
		to.set(nil)
		return r.hook != egress // where kernels differ
	case key == unix.NFT_META_IIF, key == unix.NFT_META_OIF:
		to.setNumber(uint32(r.flow.Link))
	default:
		to.set([]byte(r.flow.LinkName))
	}
	return true
}

func conntrack(_ *table, a attributes) step {
	key := a.number(unix.NFTA_CT_KEY)
	if a.has(unix.NFTA_CT_SREG) {
		from, ok := spanOf(a.number(unix.NFTA_CT_SREG), 4)
		if !ok || key != unix.NFT_CT_MARK {
			return nil
		}
		return func(r *run) { r.setEntryMark(r.at(from).word()) }
	}
	to, ok := spanOf(a.number(unix.NFTA_CT_DREG), 4)
	switch {
	case !ok, key == unix.NFT_CT_PKTS, key == unix.NFT_CT_BYTES, key == unix.NFT_CT_AVGPKT:
		return needsKernel("ct packets` or `ct bytes")
	case !a.within(unix.NFTA_CT_KEY):
		return opaque
	}
	return func(r *run) { r.loadEntry(key, r.at(to)) }
}

func (r *run) loadEntry(key uint32, to bits) {
	const mayCome = SeenReply | Assured | SrcNATDone | DstNATDone
	switch e := r.flow.Entry; {
	case r.state == 0:
		opaque(r)
	case key == unix.NFT_CT_STATE:
		to.setNumber(r.state)
	case r.state == stateUntracked:
		r.require(no)
	case key == unix.NFT_CT_STATUS:
		to.setWord(word{e.Status, e.Status | Confirmed | mayCome})
		r.vague = r.vague || e.Any
	case e.Any:
		opaque(r)
		r.vague = true
	case key == unix.NFT_CT_MARK:
		r.result.Particular = true
		to.setNumber(e.Mark)
	case key == unix.NFT_CT_DIRECTION:
		r.result.Particular = true
		to.set([]byte{1})
		if e.Inbound == r.flow.Inbound {
			to.set([]byte{0})
		}
	default:
		opaque(r)
	}
}

// setEntryMark has no effect if the entry has that mark already.
func (r *run) setEntryMark(mark word) {
	r.result.Particular = true
	if e := r.flow.Entry; r.state != stateUntracked && (r.state == 0 || e.Any || mark != exactly(e.Mark)) {
		r.narrower = r.narrower || e.Any
		r.fault = "changes the mark of the flow's conntrack entry"
	}
}

func fib(_ *table, a attributes) step {
	const reversePath = unix.NFTA_FIB_F_SADDR | unix.NFTA_FIB_F_IIF
	result, flags := a.number(unix.NFTA_FIB_RESULT), a.number(unix.NFTA_FIB_FLAGS)
	to, ok := spanOf(a.number(unix.NFTA_FIB_DREG), 4)
	switch {
	case !ok || !a.within(unix.NFTA_FIB_FLAGS):
		return nil
	case result == unix.NFT_FIB_RESULT_ADDRTYPE && (flags == unix.NFTA_FIB_F_SADDR || flags == unix.NFTA_FIB_F_DADDR):
		return func(r *run) {
			if r.isOwn(flags == unix.NFTA_FIB_F_DADDR) {
				r.at(to).setNumber(unix.RTN_LOCAL)
			} else {
				r.loadUnknown(to)
			}
		}
	case result == unix.NFT_FIB_RESULT_OIF && flags&^(unix.NFTA_FIB_F_MARK|unix.NFTA_FIB_F_PRESENT) == reversePath:
		return func(r *run) {
			switch {
			case !r.flow.Inbound || !r.flow.RoutedBack && !r.leavesOutStrays():
				r.loadUnknown(to)
				r.vague = true
			case flags&unix.NFTA_FIB_F_PRESENT != 0:
				r.at(to).set([]byte{1})
			default:
				r.at(to).setNumber(uint32(r.flow.Link))
			}
		}
	}
	return opaque
}

// isOwn reports that the source or the destination is known to be of the type "local".
func (r *run) isOwn(destination bool) bool {
	if !destination || !r.flow.Inbound {
		return false
	}
	r.vague = r.vague || !r.flow.localIsOwn()
	return r.flow.localIsOwn()
}
