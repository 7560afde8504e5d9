#include "passes/poly.h"

/* A polynomial under construction. */
typedef struct Sum {
    bool failed;
    int count;
    Term terms[MOST_TERMS];
} Sum;

bool term_is_like(Term x, Term y) {
    return x.degree == y.degree && !memcmp(x.unknowns, y.unknowns, x.degree);
}

uint64_t term_unknowns(Term term) {
    uint64_t unknowns = 0;
    for (int i = 0; i < term.degree; i++)
        unknowns |= (uint64_t)1 << term.unknowns[i];
    return unknowns;
}

Term term_keeping(Term term, uint64_t unknowns) {
    Term kept = {.factor = term.factor};
    for (int i = 0; i < term.degree; i++)
        if (unknowns >> term.unknowns[i] & 1)
            kept.unknowns[kept.degree++] = term.unknowns[i];
    return kept;
}

static void add(Sum *sum, Term term) {
    int at = 0;
    while (at < sum->count && !term_is_like(sum->terms[at], term))
        at++;
    if (at < sum->count)
        sum->failed |= __builtin_add_overflow(sum->terms[at].factor, term.factor, &sum->terms[at].factor);
    else if (at < MOST_TERMS)
        sum->terms[sum->count++] = term;
    else
        sum->failed = true;
}

static void add_product(Sum *sum, Term x, Term y) {
    Term term = {0};
    if (x.degree + y.degree > MOST_DEGREE || __builtin_mul_overflow(x.factor, y.factor, &term.factor)) {
        sum->failed = true;
        return;
    }
    for (int i = 0, j = 0; i < x.degree || j < y.degree;)
        term.unknowns[term.degree++] =
            j == y.degree || (i < x.degree && x.unknowns[i] < y.unknowns[j]) ? x.unknowns[i++] : y.unknowns[j++];
    add(sum, term);
}

static const Poly *finish(Session *s, const Sum *sum) {
    Poly *poly = tp_alloc(s, sizeof(Poly) + sizeof(Term) * (size_t)sum->count);
    for (int i = 0; i < sum->count; i++) {
        if (sum->terms[i].factor == INT64_MIN) /* so that every factor can be negated */
            return NULL;
        if (sum->terms[i].factor)
            poly->terms[poly->count++] = sum->terms[i];
    }
    return sum->failed ? NULL : poly;
}

const Poly *poly_of_term(Session *s, Term term) {
    return finish(s, &(Sum){.count = 1, .terms = {term}});
}

const Poly *poly_const(Session *s, int64_t value) {
    return poly_of_term(s, (Term){.factor = value});
}

const Poly *poly_unknown(Session *s, int unknown) {
    return poly_of_term(s, (Term){1, 1, {(uint8_t)unknown}});
}

const Poly *poly_add(Session *s, const Poly *x, const Poly *y) {
    if (!x || !y)
        return NULL;
    Sum sum = {0};
    for (int i = 0; i < x->count + y->count; i++)
        add(&sum, i < x->count ? x->terms[i] : y->terms[i - x->count]);
    return finish(s, &sum);
}

const Poly *poly_sub(Session *s, const Poly *x, const Poly *y) {
    return poly_add(s, x, poly_scale(s, y, -1));
}

const Poly *poly_mul(Session *s, const Poly *x, const Poly *y) {
    if (!x || !y)
        return NULL;
    Sum sum = {0};
    for (int i = 0; i < x->count; i++)
        for (int j = 0; j < y->count; j++)
            add_product(&sum, x->terms[i], y->terms[j]);
    return finish(s, &sum);
}

const Poly *poly_scale(Session *s, const Poly *x, int64_t by) {
    return poly_mul(s, x, poly_const(s, by));
}

static const Poly *filter(Session *s, const Poly *x, uint64_t unknowns, bool with) {
    if (!x)
        return NULL;
    Sum sum = {0};
    for (int i = 0; i < x->count; i++)
        if (with == !!(term_unknowns(x->terms[i]) & unknowns))
            add(&sum, x->terms[i]);
    return finish(s, &sum);
}

const Poly *poly_with(Session *s, const Poly *x, uint64_t unknowns) {
    return filter(s, x, unknowns, true);
}

const Poly *poly_without(Session *s, const Poly *x, uint64_t unknowns) {
    return filter(s, x, unknowns, false);
}

const Poly *poly_divide(Session *s, const Poly *x, Term by, const Poly **rest) {
    Sum quotient = {.failed = !x}, others = {.failed = !x};
    for (int i = 0; x && i < x->count; i++) {
        Term term = x->terms[i], divided = {.factor = term.factor / by.factor};
        int matched = 0;
        for (int j = 0; j < term.degree; j++)
            if (matched < by.degree && term.unknowns[j] == by.unknowns[matched])
                matched++;
            else
                divided.unknowns[divided.degree++] = term.unknowns[j];
        if (matched == by.degree && term.factor % by.factor == 0)
            add(&quotient, divided);
        else
            add(&others, term);
    }
    *rest = finish(s, &others);
    return finish(s, &quotient);
}

bool poly_as_const(const Poly *x, int64_t *value) {
    if (!x || x->count > 1 || (x->count && x->terms[0].degree))
        return false;
    *value = x->count ? x->terms[0].factor : 0;
    return true;
}

bool poly_is_const(const Poly *x, int64_t value) {
    int64_t found;
    return poly_as_const(x, &found) && found == value;
}

uint64_t poly_unknowns(const Poly *x) {
    uint64_t unknowns = 0;
    for (int i = 0; i < x->count; i++)
        unknowns |= term_unknowns(x->terms[i]);
    return unknowns;
}
