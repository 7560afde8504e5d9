/* A mutator for program text. Changes of single bytes seldom get past a parser, so most changes are of whole words. */
#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_WORD = 40, KNOWN_WORDS = 1024 };

typedef struct Span {
    size_t begin, end;
} Span;

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

static Span some_word(const uint8_t *data, size_t size, unsigned *seed) {
    Span word = {.begin = (size_t)rand_r(seed) % size};
    while (word.begin < size && !isalnum(data[word.begin]))
        word.begin++;
    for (word.end = word.begin; word.end < size && isalnum(data[word.end]);)
        word.end++;
    while (word.begin && isalnum(data[word.begin - 1]))
        word.begin--;
    return word;
}

static void copy_word(char *to, const uint8_t *data, Span word) {
    size_t length = word.end - word.begin < LONGEST_WORD ? word.end - word.begin : 0;
    memcpy(to, data + word.begin, length);
    to[length] = 0;
}

/* The new word is another of this text, one of an earlier text, or a number at some edge. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    static char known[KNOWN_WORDS][LONGEST_WORD];
    static const char numbers[][LONGEST_WORD] = {"0", "1", "3", "8", "31", "64", "65536", "2147483647", "4294967295"};
    int choice = rand_r(&seed) % 8;
    if (!size || choice == 0)
        return LLVMFuzzerMutate(data, size, most);
    char *own = known[rand_r(&seed) % KNOWN_WORDS];
    copy_word(own, data, some_word(data, size, &seed));
    const char *word = choice == 1  ? numbers[(size_t)rand_r(&seed) % (sizeof numbers / sizeof *numbers)]
                       : choice < 5 ? known[rand_r(&seed) % KNOWN_WORDS]
                                    : own;
    Span old = some_word(data, size, &seed);
    size_t length = strlen(word), new_size = size - (old.end - old.begin) + length;
    if (new_size > most)
        return size;
    memmove(data + old.begin + length, data + old.end, size - old.end);
    for (size_t i = 0; i < length; i++)
        data[old.begin + i] = (uint8_t)word[i];
    return new_size;
}
