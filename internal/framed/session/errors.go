package session

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
)

var (
	errNoPeer = advice.New("this framed endpoint has no peer yet: receive from one first, or call Connect",
		syscall.EDESTADDRREQ)
	errWriteClosed = advice.New("broken pipe: CloseWrite has ended this stream", syscall.EPIPE)
	errPeerClosed  = advice.New("broken pipe: the peer has closed its endpoint", syscall.EPIPE)
	errReset       = advice.New("connection reset: the peer aborted or restarted; open a new endpoint", syscall.ECONNRESET)
	errTooLong     = advice.New("message too long: keep to Info().MaxPayload", syscall.EMSGSIZE)
	errNotReceived = advice.New("no message with this seq was received: pass Commit the Seq of a Message", syscall.EINVAL)
	errOtherLocal  = advice.New("a framed endpoint sends from the address that its peer knows: leave Message.Local zero",
		syscall.EINVAL)

	errReflected = advice.New("the peer is a plain UDP socket that echoes: set Framed at both ends, or at neither",
		syscall.EPROTO)
	errPlain = advice.New("the peer sends plain UDP: set Framed at both ends, or at neither", syscall.EPROTO)

	errSilent = advice.New("no framed peer has answered: check that it runs, and that it sets Framed too",
		syscall.ETIMEDOUT)
	errBusy = advice.New("the framed endpoint at that address already has a peer, or its listener is full or closed: "+
		"try later, or serve several peers there with ListenFramed",
		syscall.ETIMEDOUT, syscall.ECONNREFUSED)

	errEndUnconfirmed = advice.New("the peer did not acknowledge the end of the stream in time: it may be gone",
		cq.ErrUnconfirmed, syscall.ETIMEDOUT)
	errResetUnconfirmed = advice.New("outcome unknown: the peer aborted or restarted before it confirmed the message",
		cq.ErrUnconfirmed, syscall.ECONNRESET)
)

func versionError(theirs uint8) error {
	return advice.New(fmt.Sprintf("the peer speaks version %d of the framed protocol and this end version %d: upgrade the older one",
		theirs, wire.Version), syscall.EPROTONOSUPPORT)
}

func unreachableError(cause error) error {
	return advice.New(fmt.Sprintf("no framed peer has answered (%v): check its address, and that it runs", cause),
		syscall.ETIMEDOUT, cause)
}

// deadPeerError takes what the network said about the questions, which may be nil.
func deadPeerError(icmp error) error {
	const text = "the peer has stopped answering%s: check that it runs and can be reached, and connect again"
	if icmp == nil {
		return advice.New(fmt.Sprintf(text, ""), syscall.ETIMEDOUT)
	}
	return advice.New(fmt.Sprintf(text, " ("+icmp.Error()+")"), syscall.ETIMEDOUT, icmp)
}

func isAgain(err error) bool { return err != nil && errors.Is(err, cq.ErrAgain) }

// isUnreachable reports whether err says that nobody is at the peer's address.
func isUnreachable(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH)
}
