package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/inspect"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/internal/tool/stat"
)

const minStatInterval = 10 * time.Millisecond

func newStatCommand() *cobra.Command {
	var (
		interval = time.Second
		count    uint
		asJSON   bool
	)
	cmd := &cobra.Command{
		Use:   "stat IFACE",
		Short: "Show the endpoints of an interface, with packet rates and drops",
		Long: `Show which ports another process steers to AF_XDP on an interface, how many
arriving packets go to each endpoint, and how many are passed to the kernel.
That needs CAP_SYS_ADMIN.

Of an endpoint with Config.Inspect it also shows the path, and the drops and
failures by cause, to root and to the endpoint's own user. Of any other, drops
are unknown: a packet that is steered to it may still find no room.`,
		Example: `  sudo xdpfab stat eth0
  sudo xdpfab stat eth0 --count 1 --json`,
		Args:              oneArg("an interface such as eth0"),
		ValidArgsFunction: interfaceNames,
		RunE: func(cmd *cobra.Command, args []string) error {
			if interval < minStatInterval {
				return exit.Usagef("--interval is %v: use %v or more", interval, minStatInterval)
			}
			var printed uint
			for s, err := range stat.Watch(cmd.Context(), args[0], interval) {
				for i := range s.Inspected {
					s.Inspected[i].Reason = withoutMethods.Replace(s.Inspected[i].Reason)
				}
				switch {
				case err != nil:
				case asJSON:
					err = json.NewEncoder(cmd.OutOrStdout()).Encode(s)
				default:
					err = printSample(cmd.OutOrStdout(), s)
				}
				if printed++; err != nil || printed == count {
					return err
				}
			}
			return nil
		},
	}
	durationFlag(cmd, &interval, "interval", "", "time between samples")
	cmd.Flags().UintVarP(&count, "count", "c", 0, "stop after this many samples (default: at Ctrl-C)")
	cmd.Flags().BoolVarP(&asJSON, "json", "J", false, "print each sample as a line of JSON")
	return cmd
}

func printSample(out io.Writer, s stat.Sample) error {
	var text strings.Builder
	line := func(format string, args ...any) {
		text.WriteString(advice.Printable(fmt.Sprintf(format, args...)) + "\n")
	}
	switch title := s.Time.Format(time.TimeOnly) + " " + s.Interface; {
	case s.SteeringUnknown:
		line("%s  reading the XDP program needs CAP_SYS_ADMIN", title)
	case !s.Attached:
		line("%s  no xdpfab program is attached", title)
	default:
		_ = printTable(&text, steeringRows(title, s)) // a Builder takes all
	}
	for _, e := range s.Endpoints {
		if !e.DropsKnown {
			line("%s: drops are unknown without Config.Inspect", list(e.Local))
		}
	}
	for _, r := range s.Inspected {
		line("")
		describeInspected(line, r)
	}
	_, err := fmt.Fprintln(out, text.String())
	return err
}

func steeringRows(title string, s stat.Sample) [][]string {
	rows := [][]string{{title, "PEER", "VLAN", "QUEUES", "PACKETS/S", "PACKETS"}}
	for _, e := range s.Endpoints {
		peer, vlan := "any", ""
		if e.Peer.IsValid() {
			peer = e.Peer.String()
		}
		if e.VLAN != 0 {
			vlan = fmt.Sprint(e.VLAN)
		}
		rows = append(rows, []string{
			list(e.Local), peer, vlan, strconv.Itoa(e.Queues), fmt.Sprintf("%.0f", e.RedirectedPPS), fmt.Sprint(e.Redirected),
		})
	}
	return append(rows, []string{"passed to the kernel", "", "", "", fmt.Sprintf("%.0f", s.PassedPPS), fmt.Sprint(s.Passed)})
}

func describeInspected(line func(string, ...any), r inspect.Report) {
	line("%s: path %s", nameInspected(r), r.Path)
	if r.Reason != "" {
		line("  %-11s %s", "reason", r.Reason)
	}
	line("  %-11s %d (%d by the kernel)", "received", r.Received, r.KernelReceived)
	line("  %-11s %d (%d by the kernel)", "transmitted", r.Transmitted, r.KernelSent)
	count := func(name string, n uint64, causes ...inspect.Cause) {
		line("  %-11s %d", name, n)
		for _, c := range causes {
			line("    %-9s %d: %s", c.Name, c.Count, c.Detail)
		}
	}
	count("dropped", r.Dropped, r.Drops...)
	count("failed", r.Failed+r.Unconfirmed, r.Failures...)
	if r.Lost > 0 {
		count("lost", r.Lost)
	}
	if r.ICMPErrors > 0 {
		count("ICMP errors", r.ICMPErrors)
	}
}

func nameInspected(r inspect.Report) string {
	name := r.Local.String()
	if r.Peer.IsValid() {
		name += " to " + r.Peer.String()
	}
	return fmt.Sprintf("%s (pid %d, uid %d)", name, r.PID, r.UID)
}
