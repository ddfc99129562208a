// Package inspect shows an endpoint to other processes, and looks at theirs.
//
// Each endpoint listens on an abstract Unix stream socket of its own, which belongs
// to its network namespace and ends with it. A client finds those by their prefix in
// /proc/net/unix, and sends one byte. The answer is a Report as JSON, or a capture
// that lasts until either side ends it. Anyone may connect to an abstract socket or
// name one so: the server checks who asks, and the client trusts no answer's size,
// pace or text.
package inspect

import "net/netip"

// prefix starts each socket's name. Its number is the protocol's version.
const prefix = "@xdpfab/inspect/1/"

// The requests.
const (
	askReport  = 'r'
	askCapture = 'c'
)

// Report is an endpoint's state. dgram.Info and dgram.Stats explain its fields.
type Report struct {
	// PID and UID are what the kernel tells the client, not what the endpoint says.
	PID int32  `json:"pid"`
	UID uint32 `json:"uid"`

	Local  netip.AddrPort `json:"local"`
	Peer   netip.AddrPort `json:"peer,omitzero"`
	Path   string         `json:"path"`
	Reason string         `json:"reason,omitempty"`
	// Interfaces is empty for an endpoint that is tied to none.
	Interfaces []string `json:"interfaces"`

	Received       uint64 `json:"received"`
	KernelReceived uint64 `json:"kernel_received"`
	Dropped        uint64 `json:"dropped"`
	Lost           uint64 `json:"lost"`
	Transmitted    uint64 `json:"transmitted"`
	KernelSent     uint64 `json:"kernel_sent"`
	Failed         uint64 `json:"failed"`
	Unconfirmed    uint64 `json:"unconfirmed"`
	ICMPErrors     uint64 `json:"icmp_errors"`

	Drops    []Cause `json:"drops"`    // of Dropped
	Failures []Cause `json:"failures"` // of Failed and Unconfirmed; under framing they count packets
}

// Cause is why some datagrams were dropped, or failed.
type Cause struct {
	Name   string `json:"cause"`
	Count  uint64 `json:"count"`
	Detail string `json:"detail"`
}
