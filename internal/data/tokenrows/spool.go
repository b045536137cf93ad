package tokenrows

import (
	"bufio"
	"encoding/binary"
	"os"

	"github.com/assay/assay/internal/engine/dataset"
)

// A spool keeps examples in a temporary file, and numbers them from 0. Each is stored as 32-bit words: its class,
// whether it has labels, its ids, and one label for each id.
type spool struct {
	file   *os.File
	writer *bufio.Writer
	// starts holds the offset of each example in the file, and then the file's size.
	starts []int64
	// tokens counts the tokens of all examples, and longest those of the longest.
	tokens  int64
	longest int
}

const wordBytes, headWords = 4, 2

func newSpool(file *os.File) *spool {
	return &spool{file: file, writer: bufio.NewWriterSize(file, 256<<10), starts: []int64{0}}
}

func (s *spool) count() int   { return len(s.starts) - 1 }
func (s *spool) bytes() int64 { return s.starts[s.count()] }

// length returns the number of tokens in an example, without reading the file.
func (s *spool) length(example int32) int {
	return (int(s.starts[example+1]-s.starts[example])/wordBytes - headWords) / 2
}

func (s *spool) add(e dataset.Example) error {
	words := make([]int32, headWords+2*len(e.IDs))
	words[0], words[1] = int32(e.Class), int32(min(len(e.Labels), 1))
	copy(words[headWords:], e.IDs)
	copy(words[headWords+len(e.IDs):], e.Labels)
	s.starts = append(s.starts, s.bytes()+int64(wordBytes*len(words)))
	s.tokens, s.longest = s.tokens+int64(len(e.IDs)), max(s.longest, len(e.IDs))
	return binary.Write(s.writer, binary.LittleEndian, words)
}

// flush must be called between the last add and the first read.
func (s *spool) flush() error { return s.writer.Flush() }

func (s *spool) read(example int32) (dataset.Example, error) {
	length := s.length(example)
	words := make([]int32, headWords+2*length)
	stored := make([]byte, wordBytes*len(words))
	if _, err := s.file.ReadAt(stored, s.starts[example]); err != nil {
		return dataset.Example{}, err
	}
	_, err := binary.Decode(stored, binary.LittleEndian, words)
	e := dataset.Example{Class: int(words[0]), IDs: words[headWords:][:length]}
	if words[1] != 0 {
		e.Labels = words[headWords+length:]
	}
	return e, err
}
