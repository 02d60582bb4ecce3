-- What the model is sent with a message and nobody else is shown, such as the time. NULL if there is nothing.
ALTER TABLE messages ADD COLUMN extras BLOB;

-- How requests are changed because the model refused the conversation as it was. NULL if they are not.
ALTER TABLE sessions ADD COLUMN adaptation BLOB;
