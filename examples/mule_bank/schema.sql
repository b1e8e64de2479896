CREATE TABLE transactions (
    id varchar(12) NOT NULL,
    cif varchar(8) NOT NULL,
    customer varchar(80) NOT NULL,
    amount numeric(12, 2) NOT NULL,
    booked_at timestamp NOT NULL,
    memo varchar(40)
);

CREATE TABLE rejected (
    file text NOT NULL,
    step text NOT NULL,
    error text NOT NULL,
    payload text NOT NULL
);
