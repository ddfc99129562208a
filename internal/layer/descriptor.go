package layer

import "github.com/xdpfab/xdpfab/internal/cmsg"

// Descriptor is a Base on a Linux socket, which a program may treat as one.
type Descriptor interface {
	// Asked returns the control messages that the program has turned on.
	Asked() cmsg.Kinds
	// Ordinary reports whether a send to that Dest does all that c asks for, where c.Simple
	// is true. Otherwise the Dest has to have Control.
	Ordinary(to Dest, c cmsg.Control) bool
	// Expose precedes RawRead and RawWrite, which are those of syscall.RawConn.
	Expose()
	RawRead(fn func(fd uintptr) bool) error
	RawWrite(fn func(fd uintptr) bool) error
}

// Described is a Loan that has the control messages of its datagrams.
type Described interface {
	// Describe returns those of the i-th, or nil. They are valid until the next call.
	Describe(i int) []byte
}
