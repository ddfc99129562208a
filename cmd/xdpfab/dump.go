package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/inspect"
	"github.com/xdpfab/xdpfab/internal/tool/dump"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
)

type dumpFlags struct {
	dump.Options
	iface, file string
}

func newDumpCommand() *cobra.Command {
	var f dumpFlags
	cmd := &cobra.Command{
		Use:   "dump [-i] IFACE [FILTER]",
		Short: "Capture the datagrams of running endpoints, as pcap",
		Long: `Write what the endpoints on an interface send and receive to standard output or
a file, as pcap. tcpdump on the interface cannot see the fast path.

FILTER is as in tcpdump, with the words host, port, src, dst, udp, and, or and
not, and with parentheses. Hosts and ports are numbers.

It captures endpoints with Config.Inspect, for root and for their own user, and
also those that open later. Their traffic never waits for it: if the reader is
too slow, datagrams are left out, and it exits with 3.`,
		Example: `  sudo xdpfab dump eth0 | tcpdump -nr -
  sudo xdpfab dump -i eth0 -c 1000 -w eth0.pcap host 198.18.0.2 and port 9000`,
		ValidArgsFunction: interfaceNames,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.parse(args); err != nil {
				return err
			}
			return f.run(cmd.Context(), cmd.ErrOrStderr())
		},
	}
	cmd.Flags().StringVarP(&f.iface, "interface", "i", "", "`name` of the interface (default: the first argument)")
	cmd.Flags().StringVarP(&f.file, "write", "w", "-", "write to this `file`; - is standard output")
	cmd.Flags().Uint64VarP(&f.Count, "count", "c", 0, "stop after this many datagrams (default: at Ctrl-C)")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("interface", interfaceNames))
	return cmd
}

func (f *dumpFlags) parse(args []string) (err error) {
	if f.iface == "" {
		if len(args) == 0 {
			return exit.Usagef("dump needs an interface, as in -i eth0")
		}
		f.iface, args = args[0], args[1:]
	}
	if f.Filter, err = dump.ParseFilter(strings.Join(args, " ")); err != nil {
		return exit.Usagef("%w", err)
	}
	if _, err := unix.IoctlGetTermios(unix.Stdout, unix.TCGETS); err == nil && f.file == "-" {
		return exit.Usagef("pcap is not for a terminal: add -w FILE, or run `xdpfab dump %s | tcpdump -nr -`", advice.Quote(f.iface))
	}
	return nil
}

func (f *dumpFlags) run(ctx context.Context, log io.Writer) (err error) {
	f.Out = survivableStdout()
	if f.file != "-" {
		file, createErr := openCapture(f.file)
		if createErr != nil {
			return fmt.Errorf("--write: %w", createErr)
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		f.Out = file
	}
	f.Started = func(r inspect.Report) {
		fmt.Fprintln(log, "xdpfab: capturing", advice.Printable(nameInspected(r)))
	}
	totals, err := dump.Run(ctx, f.iface, f.Options)
	switch {
	case err != nil:
		return err
	case totals.Cut:
		return exit.Shortfallf("wrote %d datagrams, and a capture broke off: its process died, or the reader was too slow", totals.Written)
	case totals.Missed > 0:
		return exit.Shortfallf("wrote %d datagrams and left out %d: the reader was too slow", totals.Written, totals.Missed)
	}
	return nil
}
