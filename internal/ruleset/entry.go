//go:build linux

package ruleset

import "golang.org/x/sys/unix"

// A flow's datagrams share its conntrack entry. So rules that one direction never meets
// can change what it reads there, or miss what it would have written.

// throughEntry returns the obstacle that the entry makes for a direction with the proof v, or "".
func (r *Ruleset) throughEntry(f Flow, v Verdict) string {
	if !v.Particular && r.onEntries == "" {
		return ""
	}
	f.Inbound = !f.Inbound
	other := r.walkStates(f)
	if other.NeedsEntry {
		other = r.walk(f, true)
	}
	if v.Particular && other.Obstacle != "" {
		return "the rules read a conntrack entry that the other direction may change, where " + other.Obstacle
	}
	if r.onEntries != "" && (other.Obstacle != "" || r.walk(f.First(f.Entry.Inbound), false).Obstacle != "") {
		return r.onEntries + " may count or time the flow in conntrack"
	}
	return ""
}

// First returns f as the datagram that makes its entry.
func (f Flow) First(inbound bool) Flow {
	f.Inbound, f.Entry = inbound, Entry{Exists: true, Inbound: inbound}
	return f
}

// isOnEntries takes an expression that may turn conntrack on. See Ruleset.onEntries.
func isOnEntries(name string, a attributes) bool {
	const fromMap, timeoutPolicy = 0, 7
	switch name {
	case "ct":
		key := a.number(unix.NFTA_CT_KEY)
		return key == unix.NFT_CT_PKTS || key == unix.NFT_CT_BYTES || key == unix.NFT_CT_AVGPKT || key == unix.NFT_CT_EXPIRATION
	case "match", "target":
		name = a.text(unix.NFTA_MATCH_NAME)
		return name == "connbytes" || name == "CT"
	case "objref":
		kind := a.number(unix.NFTA_OBJREF_IMM_TYPE)
		return kind == fromMap || kind == timeoutPolicy
	}
	return false
}
