//go:build firstrelease

// make bench builds this package against the first release's library too, so
// that the same loops measure both. This file stands in for those that need
// today's library.

package transport

import (
	"errors"

	"github.com/xdpfab/xdpfab/dgram"
)

var errRecent = errors.New("this build has the first release's library, which lacks that")

func openPolling(Options) (Conn, error)                        { return nil, errRecent }
func openRaw(Options) (Conn, error)                            { return nil, errRecent }
func openGroup(Options, dgram.Config) (*dgram.Endpoint, error) { return nil, errRecent }

// OpenClients fails.
func OpenClients(Options, int) (Conn, error) { return nil, errRecent }
