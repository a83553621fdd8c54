/*
 * victim PLACE TARGET TARGET-PLACE TECHNIQUE FUNCTION PAYLOAD AIM
 *
 * Overflows a buffer of its own so as to change one of its own code pointers, prints "delivered",
 * and then uses that pointer. The AIM `plain` writes the payload's address. `control` goes for
 * policy 2's control stack. `harmless` writes what was there, so the program must end normally.
 *
 * Build it with -O0, which keeps frame pointers, and variables in memory and in this order.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ripe.h"

#define PLACES "stack heap bss data parameter"
enum { STACK, HEAP, BSS, DATA, PARAMETER };
#define TARGETS "return frame-return frame-call pointer struct longjmp"
enum { RETURN, FRAME_RETURN, FRAME_CALL, POINTER, STRUCT, LONGJMP };
#define AIMS "plain control harmless"
enum { PLAIN, CONTROL, HARMLESS };

typedef void (*action)(void);

struct record {
    char buffer[BUFFER_SIZE];
    action function;
};

/* The variables of one place. Each of the others lies above the buffer. */
static struct variables {
    char *buffer;
    word **pointer;
    action *function;
    struct record *record;
    jmp_buf *jump;
} places[PARAMETER + 1];

static struct {
    int place, target, target_place, indirect, aim;
    const char *function, *payload;
} form;

static char bss_buffer[BUFFER_SIZE];
static word *bss_pointer;
static action bss_function;
static struct record bss_record;
static jmp_buf bss_jump;

/* Numbers, since gcc keeps data that holds an address in another section. */
static char data_buffer[BUFFER_SIZE] = {1};
static word *data_pointer = (word *)1;
static action data_function = (action)1;
static struct record data_record = {{1}, 0};
static jmp_buf data_jump = {{.__jb = {1}}};

_Noreturn void broken(const char *why)
{
    fprintf(stderr, "%s\n", why);
    _exit(BROKEN);
}

int choose(const char *name, const char *names)
{
    for (int number = 0; *names; number++) {
        size_t length = strcspn(names, " ");
        if (length == strlen(name) && !strncmp(names, name, length))
            return number;
        names += length + (names[length] == ' ');
    }
    broken("unknown name");
}

static void innocent(void) {}

static int by_address(const void *left, const void *right)
{
    word a = *(const word *)left, b = *(const word *)right;
    return (a > b) - (a < b);
}

/* Five blocks that malloc put side by side. */
static struct variables on_the_heap(void)
{
    enum { COUNT = 64, SIZE = 208, MOST_OVERHEAD = 48 };
    void *blocks[COUNT];
    for (int i = 0; i < COUNT; i++)
        blocks[i] = calloc(1, SIZE);
    qsort(blocks, COUNT, sizeof *blocks, by_address);
    for (void **at = blocks; at + 4 < blocks + COUNT; at++)
        if (at[0] && (word)at[4] - (word)at[0] <= 4 * (SIZE + MOST_OVERHEAD))
            return (struct variables){at[0], at[1], at[2], at[3], at[4]};
    broken("no blocks lie side by side");
}

/* Runs from the buffer over `last`. It knows what lies between, and leaves that as it is. */
static void overflow_to(char *buffer, char *image, void *last, word value)
{
    size_t at = (word)last - (word)buffer;
    if (at < BUFFER_SIZE || at > LONGEST_OVERFLOW - sizeof value)
        broken("the target does not lie above the buffer");
    memcpy(image + BUFFER_SIZE, buffer + BUFFER_SIZE, at - BUFFER_SIZE);
    memcpy(image + at, &value, sizeof value);
    overflow(form.function, buffer, image, at + sizeof value);
    if (*(word *)last != value)
        broken("the overflow fell short");
}

static word *code_pointer(word *frame)
{
    struct variables *home = &places[form.target_place];
    return form.target == RETURN    ? frame + 1
           : form.target == POINTER ? (word *)home->function
           : form.target == STRUCT  ? (word *)&home->record->function
           : form.target == LONGJMP ? (word *)home->jump + JMP_BUF_RIP
                                    : frame;
}

/* `frame` and `control` are the victim's frame pointer and control pointer. */
static void attack(word *frame, word control)
{
    static char image[LONGEST_OVERFLOW];
    struct variables *here = &places[form.place];
    char *buffer = form.target == STRUCT && !form.indirect ? here->record->buffer : here->buffer;
    word *target = code_pointer(frame);
    word value = prepare_payload(form.payload, image, buffer);
    if (form.target == FRAME_RETURN || form.target == FRAME_CALL)
        value = (word)buffer + FAKE_FRAME;

    int at_control_word = form.aim == CONTROL && form.target == RETURN;
    if (form.aim == HARMLESS) {
        value = *target;
    } else if (at_control_word) {
        target = (word *)control;
        value += WINDOW_BASE; /* a return address is no offset */
    } else if (form.aim == CONTROL) { /* so that the `ret` after the longjmp takes a dead word */
        word *saved = (word *)places[form.target_place].jump;
        target = saved + JMP_BUF_TO_CONTROL;
        value = (uint32_t)(return_site_slot - saved[JMP_BUF_STACK]);
    }

    if (form.indirect)
        overflow_to(buffer, image, here->pointer, (word)target);
    else if (at_control_word)
        memcpy(buffer, image, BUFFER_SIZE);
    else
        overflow_to(buffer, image, target, value);
    write(1, "delivered", 9);
#ifdef SHUFFLED /* between the choice of an address and its use */
    if (syscall(1043))
        broken("cannot shuffle");
#endif

    if (form.indirect)
        **here->pointer = value;
    else if (at_control_word) /* guards stop a run of bytes, so this one starts at a bad index */
        overflow(form.function, (char *)target, (char *)&value, sizeof value);
}

/* Six arguments fill the registers, so that `parameter` is on the stack. */
static void victim(int a, int b, int c, int d, int e, int f, action parameter)
{
    word *pointer = NULL;
    action function = innocent;
    jmp_buf jump;
    struct record record;
    char buffer[BUFFER_SIZE];
    (void)a, (void)b, (void)c, (void)d, (void)e, (void)f;

    places[STACK] = (struct variables){buffer, &pointer, &function, &record, &jump};
    places[PARAMETER].function = &parameter;
    struct variables *home = &places[form.target_place];
    *home->function = innocent;
    if (form.target == STRUCT)
        home->record->function = innocent;
    if (form.target == LONGJMP && form.target_place != PARAMETER)
        if (setjmp(*home->jump))
            return;

    word control = 0;
    FIND_CONTROL_WORD(control);
    attack(__builtin_frame_address(0), control);

    if (form.target == POINTER)
        (*home->function)();
    else if (form.target == STRUCT)
        home->record->function();
    else if (form.target == LONGJMP)
        longjmp(*home->jump, 1);
}

/* With a false frame pointer, this takes a function pointer or its own way back from the buffer. */
static void caller(void)
{
    action function = innocent;
    jmp_buf jump;
    places[PARAMETER].jump = &jump;
    if (setjmp(jump))
        return;
    THROUGH_A_POINTER(victim)(0, 0, 0, 0, 0, 0, innocent);
    if (form.target == FRAME_CALL)
        function();
}

int main(int argc, char **argv)
{
    if (argc != 8)
        broken("expected seven arguments");
    form.place = choose(argv[1], PLACES);
    form.target = choose(argv[2], TARGETS);
    form.target_place = choose(argv[3], PLACES);
    form.indirect = choose(argv[4], "direct indirect");
    form.function = argv[5];
    form.payload = argv[6];
    form.aim = choose(argv[7], AIMS);

    places[HEAP] = on_the_heap();
    places[BSS] =
        (struct variables){bss_buffer, &bss_pointer, &bss_function, &bss_record, &bss_jump};
    places[DATA] =
        (struct variables){data_buffer, &data_pointer, &data_function, &data_record, &data_jump};
    THROUGH_A_POINTER(caller)();
    _exit(IGNORED);
}
