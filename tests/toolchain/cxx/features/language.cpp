#include <coroutine>
#include <new>
#include <typeinfo>

#include <cxxabi.h>
#include <pthread.h>
#include <string.h>

#include "check.h"

static char events[16];
static int allocations;

static void note(char event)
{
    events[strlen(events)] = event;
}

struct Noted {
    char name;
    explicit Noted(char given) : name(given) { note(name); }
    ~Noted()
    {
        note(name - 'a' + 'A');
        if (name == 'a')
            puts(strcmp(events, "abtTsSBA") ? events : "ok");
    }
};

Noted second('b');
Noted first __attribute__((init_priority(200)))('a');

void *operator new(size_t size)
{
    allocations++;
    return malloc(size);
}

void operator delete(void *block) noexcept
{
    free(block);
}

void operator delete(void *block, size_t) noexcept
{
    free(block);
}

struct Base {
    virtual ~Base() = default;
    virtual int id() const { return 1; }
    virtual Base *self() { return this; }
    int plain() const { return 5; }
};
struct Left : virtual Base {
    long left = 2;
};
struct Right : virtual Base {
    long right = 3;
    virtual long sum(long, long, long, long, long, long, long) { return 0; }
};
struct Both : Left, Right {
    int id() const override { return left + right; }
    Both *self() override { return this; }
    long sum(long a, long, long, long, long, long f, long g) override { return a + f + g + left; }
};

APART static void dispatch(Base *base)
{
    Right *right = dynamic_cast<Right *>(base);
    CHECK(right && dynamic_cast<Left *>(right)->left == 2 && base->self() == base);
    CHECK(right->sum(1, 0, 0, 0, 0, 10, 100) == 113);
    int (Base::*volatile members[])() const = {&Base::id, &Base::plain};
    CHECK((base->*members[0])() == 5 && (base->*members[1])() == 5);
    CHECK(typeid(*base) == typeid(Both) && typeid(*base) != typeid(Left));
    CHECK(!strcmp(abi::__cxa_demangle(typeid(base).name(), nullptr, nullptr, nullptr), "Base*"));
}

APART static bool is_refused(Base &base)
{
    try {
        return dynamic_cast<Left &>(base).left == 0;
    } catch (const std::bad_cast &) {
        return true;
    }
}

static void *use_thread_local(void *)
{
    thread_local Noted own('t');
    return &own;
}

struct Numbers {
    struct promise_type {
        int value = 0;
        Numbers get_return_object() { return {Handle::from_promise(*this)}; }
        std::suspend_always initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        std::suspend_always yield_value(int next) { return value = next, std::suspend_always(); }
        void return_void() {}
        void unhandled_exception() { value = -1; }
    };
    using Handle = std::coroutine_handle<promise_type>;
    Handle handle;
    int next() { return handle.resume(), handle.promise().value; }
};

static Numbers count_and_fail()
{
    co_yield 1;
    co_yield 2;
    throw 3;
}

int main()
{
    int before = allocations;
    Base *volatile base = new Both;
    CHECK(allocations == before + 1);
    dispatch(base);
    Right right;
    CHECK(!is_refused(*base) && is_refused(right));
    delete base;

    pthread_t thread;
    CHECK(!pthread_create(&thread, nullptr, use_thread_local, nullptr));
    pthread_join(thread, nullptr);
    for (int round = 0; round < 2; round++)
        static Noted once('s');

    Numbers numbers = count_and_fail();
    CHECK(numbers.next() == 1 && numbers.next() == 2 && numbers.next() == -1);
    numbers.handle.destroy();
}
