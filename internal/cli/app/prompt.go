package app

import (
	"bufio"
	"context"
	"os"
	"strings"

	"github.com/assay/assay/internal/sys/charset"
)

// ReadLine reads one line from standard input. If the input ends before a newline, it returns the text up to that
// point.
func ReadLine() string {
	line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	return line
}

// AwaitLine calls read to get a line from the user, and returns the line without its surrounding space. It returns
// early, with an error, if the user interrupts the program.
func AwaitLine(ctx context.Context, read func() string) (string, error) {
	typed := make(chan string, 1)
	// The goroutine may stay blocked after an interrupt, but the program then ends soon.
	go func() { typed <- strings.TrimSpace(charset.Text([]byte(read()))) }()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case line := <-typed:
		return line, nil
	}
}
