// A process has one instance of an inline function's variable.
inline int &shared()
{
    static int value;
    return value;
}

extern "C" int count() { return ++shared(); }
