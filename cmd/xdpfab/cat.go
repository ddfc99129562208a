package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/tool/cat"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
)

const defaultCatWait = 500 * time.Millisecond

type catFlags struct {
	cat.Options
	config          dgram.Config
	listen, verbose bool
	pcap            string
}

func newCatCommand() *cobra.Command {
	var f catFlags
	cmd := &cobra.Command{
		Use:   "cat [--listen] HOST:PORT",
		Short: "Send standard input as datagrams, and print those that arrive",
		Long: `Send standard input as datagrams, and print those that arrive. The peer can be
any UDP socket. A listener prints what anyone sends, and sends its own input to
the first caller. It begins as a socket; --interface takes the rings at once.

With --framed at both ends, the output is the peer's input, byte for byte, or
both ends fail and say what is missing. The sender keeps to the receiver's pace,
and the end of input ends the peer's output. Nothing is sent twice, so one lost
datagram fails the copy.`,
		Example: `  sudo xdpfab cat --listen 198.18.0.2:9000
  echo hello | sudo xdpfab cat 198.18.0.2:9000 --pcap hello.pcap

  sudo xdpfab cat --framed --listen 198.18.0.2:9000 >copy
  sudo xdpfab cat --framed 198.18.0.2:9000 <original`,
		Args:              oneArg("an address such as 198.18.0.2:9000"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("wait") && !f.listen && !f.Framed {
				f.Wait = defaultCatWait
			}
			if err := f.check(args[0]); err != nil {
				return err
			}
			return f.run(cmd.Context(), args[0], cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&f.listen, "listen", "l", false, "bind to the address and wait for datagrams")
	flags.BoolVar(&f.Framed, "framed", false, "use the framed protocol, as the peer must too")
	flags.BoolVar(&f.Lines, "lines", false, "send each line as a datagram of its own")
	flags.IntVar(&f.Size, "size", 0, "most `bytes` in a datagram (default: what fits a packet)")
	durationFlag(cmd, &f.Wait, "wait", "w",
		"after the end of input, stop at this much silence; 0 is never (default 500ms, or 0 with --listen or --framed)")
	flags.StringVarP(&f.config.Interface, "interface", "i", "", "`name` of the interface, to have AF_XDP there at once (default: that of the traffic, while it is heavy)")
	flags.StringVar(&f.pcap, "pcap", "", "record both directions in this pcap `file`")
	flags.BoolVar(&f.config.Inspect, "inspect", false, "answer 'xdpfab stat' and 'xdpfab dump'")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "print the path and the counters on standard error")
	choiceFlag(cmd, &f.config.Path, "path", "the way that datagrams take", dgram.PathAuto, dgram.PathXDP, dgram.PathKernel)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("interface", interfaceNames))
	return cmd
}

func (f *catFlags) check(address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = net.LookupPort("udp", port)
	}
	switch {
	case err != nil || !f.listen && anyPort(port):
		return exit.Usagef("%q is no address with a port: write it as 198.18.0.2:9000 or [2001:db8::2]:9000", address)
	case f.Size < 0 || f.Size > cat.MaxSize:
		return exit.Usagef("--size is %d: use 1 to %d", f.Size, cat.MaxSize)
	case f.Wait < 0:
		return exit.Usagef("--wait is negative: use 0 to wait for ever")
	case f.pcap == "-":
		return exit.Usagef("--pcap cannot share standard output with the datagrams: name a file")
	}
	return nil
}

func anyPort(port string) bool { return port == "" || port == "0" }

func (f *catFlags) run(ctx context.Context, address string, log io.Writer) (err error) {
	if f.pcap != "" {
		file, createErr := openCapture(f.pcap)
		if createErr != nil {
			return fmt.Errorf("--pcap: %w", createErr)
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		f.config.Capture = file
	}
	if f.config.Framed = f.Framed; f.Framed {
		f.config.KeepAlive = 3 * time.Second // or a peer that was killed would be awaited for ever
	}
	open := f.config.Dial
	if f.listen {
		open = f.config.Listen
	}
	e, err := open(ctx, "udp", address)
	if err != nil {
		return inFlagTerms{err}
	}
	_, port, _ := net.SplitHostPort(address)
	// Without an interface it is no news that the endpoint begins as a socket.
	wantsRings := f.config.Path == dgram.PathAuto && f.config.Interface != ""
	if info := e.Info(); f.verbose || anyPort(port) || wantsRings && info.Path == dgram.PathKernel {
		fmt.Fprintf(log, "xdpfab: %v is on %s\n", e.LocalAddr(), advice.Printable(flagTerms.Replace(withoutMethods.Replace(describePath(info)))))
	}

	_, notTerminal := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	f.Interactive = notTerminal == nil
	err = cat.Run(ctx, e, os.Stdin, survivableStdout(), f.Options)
	s := e.Stats()
	if f.verbose {
		// Plain UDP knows only of drops here, and the kernel counts a GRO batch as one.
		lost := fmt.Sprint("at least ", s.Dropped)
		if f.Framed {
			lost = fmt.Sprint(s.Lost)
		}
		fmt.Fprintf(log, "xdpfab: sent %d, received %d, lost %s; the kernel carried %d and %d\n",
			s.Transmitted, s.Received, lost, s.KernelSent, s.KernelReceived)
	}
	if err != nil {
		return inFlagTerms{err}
	}
	return f.shortfall(s)
}

func (f *catFlags) shortfall(s dgram.Stats) error {
	switch {
	case s.Failed > 0:
		return fmt.Errorf("%d of %d datagrams could not be sent: check the link and the route", s.Failed, s.Accepted)
	case s.Dropped > 0 && !f.Framed:
		return exit.Shortfallf("at least %d datagrams were dropped here, damaged or for lack of room: --framed paces the sender", s.Dropped)
	}
	return nil
}

func describePath(info dgram.Info) string {
	text := "the kernel path"
	if info.Path == dgram.PathXDP {
		mode := "generic"
		if info.ZeroCopy {
			mode = "zero-copy"
		} else if info.Native {
			mode = "native, copy"
		}
		text = fmt.Sprintf("AF_XDP (%s, %s)", info.Interface, mode)
	}
	if info.Reason != "" {
		text += ": " + info.Reason
	}
	return text
}
